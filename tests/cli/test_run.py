import errno
import fcntl
import gzip
import hashlib
import json
import os
import pty
import re
import signal
import struct
import termios
from contextlib import suppress
from pathlib import Path

import pytest

from ebbtide.lifecycle.runs import logbook
from tests.support.project import make_log


@pytest.fixture
def three(site):
    """Three streams, of which the second has no table."""
    make_log(site.db, 10, 1, "last")
    site.write({"api_log": {}, "broken": {}, "last": {}})
    site.approve()
    return site


def log_lines(site):
    return [json.loads(line) for line in (site.state_dir / "retention.log").read_text().splitlines()]


def causes(done):
    return {name: [each["cause"] for each in stream["problems"]] for name, stream in done.json["streams"].items()}


def test_the_other_streams_finish_when_the_second_fails(three):
    done = three.cli("run", "--json")
    assert done.code == 2 and causes(done) == {"api_log": [], "broken": ["refused"], "last": []}
    assert (three.db.count("api_log"), three.db.count("last")) == (5, 0)
    assert done.err.startswith("broken: ")


def test_fail_fast_leaves_later_streams_alone_and_says_so(three):
    done = three.cli("run", "--fail-fast", "--json")
    assert done.code == 2 and causes(done) == {"api_log": [], "broken": ["refused"], "last": ["stopped"]}
    assert three.db.count("last") == 10 and "last: Stopped by --fail-fast" in done.err


def test_max_time_stops_between_transactions_and_the_next_run_goes_on(site):
    site.write({"api_log": {}}, source={"throttle": {"rows_per_second": 5}})
    done = site.cli("run", "--max-time", "1s", "--json")
    assert done.code == 3 and "Out of time (--max-time)" in done.err
    assert site.db.count("api_log") == 65 - done.json["streams"]["api_log"]["rows_purged"] > 5
    site.write({"api_log": {}})
    assert site.cli("run").code == 0
    assert site.archived("api_log", "id") == [(n,) for n in range(1, 61)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_paused_run_cleanly_and_frees_its_lock(site, number):
    site.write(
        {"api_log": {}}, source={"throttle": {"probe": "SELECT count(*) < 65 FROM api_log", "rows_per_second": 40}}
    )
    process = site.spawn("run", "--json")
    assert process.stderr.readline() == "api_log: paused: the probe asks for a pause\n"
    process.send_signal(number)
    out, err = process.communicate()
    report = json.loads(out)
    assert process.returncode == 3 and "Stopped on request while paused" in err
    assert site.db.count("api_log") == 65 - report["streams"]["api_log"]["rows_purged"] < 65
    assert json.loads(Path(report["report"]).read_text()) == report
    site.write({"api_log": {}})
    assert site.cli("run").code == 0 and len(site.archived("api_log")) == 60


def test_the_report_ties_the_run_to_its_chunks_and_manifests(site):
    report = site.cli("run", "--json").json
    assert json.loads((site.state_dir / "runs" / f"{report['run_id']}.json").read_text()) == report
    chunks = report["streams"]["api_log"]["chunks"].values()
    assert [(c["period"], c["state"], c["rows"]) for c in chunks] == [(f"2020-01-0{n}", "purged", 20) for n in "123"]
    for chunk in chunks:
        manifest = (site.store / chunk["manifest"]).read_bytes()
        assert hashlib.sha256(manifest).hexdigest() == chunk["manifest_sha256"]
        assert report["run_id"].encode() in manifest


def test_a_report_that_cannot_be_saved_does_not_hide_what_was_done(site, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(json, "dump", full)
    done = site.cli("run", "--json")
    assert done.code == 1 and done.json["report"] is None and done.json["streams"]["api_log"]["rows_purged"] == 60


def test_the_log_classifies_a_failure_and_nothing_holds_a_rows_content(site):
    site.db.execute(
        "CREATE TRIGGER veto BEFORE DELETE ON api_log WHEN old.id = 30 BEGIN SELECT RAISE(ABORT, 'request 30'); END"
    )
    site.write({"api_log": {"accept_triggers": ["veto"]}})
    site.approve()
    done = site.cli("run", "--json")
    (failure,) = (line for line in log_lines(site) if line["level"] == "error")
    assert (failure["stream"], failure["period"], failure["stage"]) == ("api_log", "2020-01-02", "purge")
    assert (failure["cause"], failure["run"], done.code) == ("constraint", done.json["run_id"], 1)
    assert [line["period"] for line in log_lines(site) if line["event"] == "purged"] == ["2020-01-01"]
    files = [path for path in [*site.state_dir.rglob("*"), *site.store.glob("_journal/**/*")] if path.is_file()]
    assert "request" not in done.out + done.err and not any(b"request" in path.read_bytes() for path in files)


def test_overlapping_runs_lose_no_line_when_the_log_rotates(tmp_path, monkeypatch):
    monkeypatch.setattr(logbook, "LOG_BYTES", 1000)

    def write(count):
        for n in range(count):
            logbook.log.info("line", extra={"facts": {"run": "ab"[n % 2], "n": n}})

    with logbook.logging_to(tmp_path, "a"), logbook.logging_to(tmp_path, "b"):
        write(50)
        old = b"".join(gzip.decompress(path.read_bytes()) for path in sorted(tmp_path.glob("*.gz"), reverse=True))
        lines = (old + (tmp_path / "retention.log").read_bytes()).splitlines()
        assert old and [json.loads(line)["n"] for line in lines] == list(range(50))
        write(200)
    assert len(list(tmp_path.glob("retention.log.*.gz"))) == 10


def test_a_terminal_gets_a_bar_with_rate_and_eta_and_then_the_summary(site):
    site.write({"api_log": {}}, source={"throttle": {"rows_per_second": 100}})
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    environment = {name: value for name, value in os.environ.items() if name != "COLUMNS"} | {"TERM": "xterm"}
    process = site.spawn("run", stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    raw = b""
    with suppress(OSError):
        while part := os.read(ours, 65536):
            raw += part
    os.close(ours)
    screen = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", raw.decode())
    assert process.wait() == 0
    assert re.search(r"api_log .* 60 rows +[\d,]+ rows/s ETA 0:00:00", screen)
    assert re.search(r"api_log +60 +60 .* \d{4}-\d\d-\d\d +done", screen)
