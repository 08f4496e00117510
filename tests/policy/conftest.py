import os
from textwrap import dedent

import pytest

from ebbtide.errors import PolicyError
from ebbtide.policy import load_policy


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in list(os.environ):
        if name.startswith(("PG", "AWS_", "EBBTIDE_")):
            monkeypatch.delenv(name)


@pytest.fixture
def load(tmp_path):
    """Loads a small policy. `streams` starts on line 6, and `top` follows it."""

    def load(streams="logs: {}", *, url="sqlite:///app.db", source="", store="url: archive", top=""):
        lines = [
            "version: 1",
            f"sources: {{app: {{url: '{url}', {source}}}}}",
            f"stores: {{cold: {{{store}}}}}",
            "defaults: {source: app, time: at, hot: 30d}",
            "streams:",
            *(f"  {line}" for line in dedent(streams).strip().splitlines()),
            top,
        ]
        (tmp_path / "ebbtide.yaml").write_text("\n".join(lines), encoding="utf-8")
        return load_policy(tmp_path / "ebbtide.yaml")

    return load


@pytest.fixture
def refusal(load):
    def refusal(*args, **kwargs):
        with pytest.raises(PolicyError) as caught:
            load(*args, **kwargs)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return refusal
