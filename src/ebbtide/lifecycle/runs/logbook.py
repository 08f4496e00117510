"""What a run leaves in the state folder: its lines in retention.log, and its report."""

import fcntl
import gzip
import json
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from ebbtide.errors import LedgerError
from ebbtide.lifecycle.results import Problem, log, plain

LOG_BYTES = 10 << 20
_OLD_LOGS = 10
_REPORT = re.compile(r"(\d{8}T\d{6})\.\d{6}Z-[0-9a-f]+\.(json|tmp)")


class _Log(RotatingFileHandler):
    """One JSON object a line."""

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"at": at, "level": record.levelname.lower(), "event": record.getMessage()}
        return json.dumps(line | plain(getattr(record, "facts", {})), ensure_ascii=False)

    def emit(self, record: logging.LogRecord) -> None:
        """Runs can overlap, so each line takes a lock and opens the file anew: another may have rotated it."""
        with suppress(OSError), ExitStack() as stack:
            stack.callback(os.close, folder := os.open(Path(self.baseFilename).parent, os.O_RDONLY))
            with suppress(OSError):
                fcntl.flock(folder, fcntl.LOCK_EX)
            try:
                super().emit(record)
            finally:
                stream, self.stream = self.stream, None
                if stream:
                    stream.close()

    def rotation_filename(self, default_name: str) -> str:
        return f"{default_name}.gz"

    def rotate(self, source: str, dest: str) -> None:
        with Path(source).open("rb") as lines, gzip.open(dest, "wb") as packed:
            shutil.copyfileobj(lines, packed)
        Path(source).unlink()

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by the ledger or the report, not by a traceback for each line."""


@contextmanager
def logging_to(folder: Path, run_id: str) -> Iterator[None]:
    path = folder / "retention.log"
    try:
        path.open("a").close()
    except OSError as error:
        raise LedgerError(f"Cannot write {path} ({error.strerror}); check `state_dir` and its rights.") from None
    handler = _Log(path, maxBytes=LOG_BYTES, backupCount=_OLD_LOGS, encoding="utf-8", delay=True)
    # A program may have several runs going at once, each with a log of its own.
    handler.addFilter(lambda record: getattr(record, "facts", {}).get("run") == run_id)
    if log.level == logging.NOTSET:
        log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()


def log_problem(run_id: str, stream: str, problem: Problem, event: str = "problem") -> None:
    level = logging.WARNING if event != "problem" or problem.exit_code == 3 else logging.ERROR
    log.log(level, event, extra={"facts": {"run": run_id, "stream": stream, **plain(problem)}})


def prune_reports(folder: Path, before: datetime) -> None:
    """Only files that are named as a run names them. One that will not go is no reason to fail a run."""
    oldest = before.astimezone(UTC).strftime("%Y%m%dT%H%M%S")
    with suppress(OSError):
        for path in folder.iterdir():
            if (match := _REPORT.fullmatch(path.name)) and match[1] < oldest:
                path.unlink(missing_ok=True)


def write_report(path: Path, report: dict[str, Any]) -> None:
    partial = path.with_suffix(".tmp")
    try:
        with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
            json.dump(report, file, indent=1, ensure_ascii=False)
            file.write("\n")
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise LedgerError(
            f"Cannot write the run's report in {path.parent} ({error.strerror}); check its disk."
        ) from None
