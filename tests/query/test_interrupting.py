"""Ctrl-C while DuckDB works is no fault of the SQL's."""

import os
import signal
import subprocess
import sys
import threading

import pyarrow as pa
import pytest

from ebbtide.errors import PolicyError
from ebbtide.mirrors.scratch import Scratch
from ebbtide.query.engine import Engine
from ebbtide.query.spill import Feed
from tests.support.databases import only
from tests.support.project import make_log

SCHEMA = pa.schema([("n", pa.int64())])
ENDLESS = "SELECT sum(hash(range)) FROM range(1000000000000000)"
# The command, which also says when DuckDB has read its first rows.
TELLING = """
import signal
from ebbtide.cli import start
from ebbtide.query.spill import Feed

def batches(feed, original=Feed._batches):
    print("working", flush=True)
    return original(feed)

Feed._batches = batches
signal.signal(signal.SIGINT, signal.default_int_handler)
start()
"""


def interrupt(*_):
    raise KeyboardInterrupt


def interrupted_at_once(_):
    yield from iter(interrupt, None)


@pytest.mark.parametrize(
    ("method", "replacement"),
    [("_start", interrupt), ("_batches", interrupted_at_once), ("__arrow_c_stream__", interrupt)],
)
def test_it_comes_through_a_feed(monkeypatch, method, replacement):
    feed = Feed(SCHEMA, list)
    monkeypatch.setattr(feed if method == "_start" else Feed, method, replacement)
    with Engine.start("UTC") as engine, pytest.raises(KeyboardInterrupt):
        engine.collect(f"FROM {engine.feed(feed)}")


@pytest.mark.parametrize(
    ("start", "ask"),
    [
        (Engine.start, lambda engine: engine.collect(ENDLESS)),
        (Engine.start, lambda engine: engine.collect("FROM range(1e15::BIGINT) WHERE range < 3e5 OR hash(range) = 1")),
        (Engine.start, lambda engine: engine.run(f"CREATE TEMP TABLE copied AS {ENDLESS}")),
        (Engine.start, lambda engine: list(engine.batches(ENDLESS))),
        (Scratch, lambda scratch: scratch.run(ENDLESS)),
        (Scratch, lambda scratch: list(scratch.batches(ENDLESS))),
    ],
    ids=["collect", "between rows", "run", "batches", "scratch run", "scratch batches"],
)
def test_it_ends_a_statement_that_would_not_end(start, ask):
    press = threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT])
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with start("UTC") as engine:
            with pytest.raises(KeyboardInterrupt):
                press.start()
                ask(engine)
            assert [batch.num_rows for batch in engine.batches("SELECT 1")] == [1]
    finally:
        press.cancel()
        signal.signal(signal.SIGINT, earlier)


@only("sqlite")
def test_the_command_exits_130_and_leaves_nothing(project, tmp_path_factory):
    make_log(project.db, 10, 1)
    project.write({"api_log": {}})
    project.approve()
    folder, sql = tmp_path_factory.mktemp("output"), f"{ENDLESS} WHERE range > (SELECT max(id) FROM api_log)"
    arguments = ["query", sql, "--output", folder / "rows.csv", "--policy", project.policy]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ | {"TMPDIR": str(folder)}}
    with subprocess.Popen([sys.executable, "-c", TELLING, *arguments], **options) as process:
        try:
            assert process.stdout.readline() == b"working\n"
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert (process.returncode, errors.strip(), list(folder.iterdir())) == (130, b"", [])


def test_a_value_that_only_reads_like_one_is_still_an_error():
    with Engine.start("UTC") as engine, pytest.raises(PolicyError):
        engine.collect("SELECT strptime('KeyboardInterrupt', '%Y')")
