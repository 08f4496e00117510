"""Placing and releasing holds, as these tests do it."""

from tests.faults.scenes import LOG
from tests.support.project import Project, Result

SIGNED = ("--by", "dana", "--reason", "subpoena")


def hold(project: Project, *args, name: str = "case", stream: str | None = LOG, code: int = 0) -> Result:
    result = project.cli("hold", "add", name, *(("--stream", stream) if stream else ()), *SIGNED, *args)
    assert result.code == code, result.err
    return result


def release(project: Project, name: str = "case") -> None:
    result = project.cli("hold", "release", name, *SIGNED)
    assert result.code == 0, result.err


def trail(project: Project, *args) -> list[dict]:
    result = project.cli("audit", "list", *args, "--json")
    assert result.code == 0, result.err
    return result.json["entries"]
