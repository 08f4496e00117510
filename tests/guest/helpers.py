"""Runs that are watched, and meddled with, from their own progress callback."""

import threading
import time
from collections.abc import Callable

from ebbtide import Ebbtide
from tests.support.project import make_log

ROWS = 60


def prepare(project, throttle: dict | None = None, streams=("api_log",), **source) -> None:
    for name in streams:
        make_log(project.db, ROWS, 3, name)
    project.write({name: {} for name in streams}, source={"throttle": throttle, **source})
    project.approve()


def first_pause(project) -> str | None:
    """Runs until the stream pauses, stops there, and gives the reason."""
    stop, reasons = threading.Event(), []

    def watch(_, so_far):
        if so_far.paused:
            reasons.append(so_far.paused)
            stop.set()

    result = Ebbtide(project.policy).run(stop=stop, progress=watch, max_time="30s")
    assert result.exit_code == (3 if reasons else 0), result
    assert not reasons or reasons[0] in result.streams["api_log"].problems[0].message
    return reasons[0] if reasons else None


def run_with(project, after_first_purge: Callable = lambda: None, when_paused: Callable = lambda _: None, **options):
    """`after_first_purge` is called once, between two transactions; `when_paused` with each new reason."""
    meddled, reasons = [], set()

    def watch(_, so_far):
        if so_far.rows_purged and not meddled:
            meddled.append(True)
            after_first_purge()
        elif so_far.paused and so_far.paused not in reasons:
            reasons.add(so_far.paused)
            when_paused(so_far.paused)

    return Ebbtide(project.policy).run(progress=watch, **options)


def eventually(condition: Callable) -> None:
    """For what a server does in the background and does not announce."""
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "the server never got there"
        time.sleep(0.02)


def other_connections(db) -> list[int]:
    if db.dialect == "postgresql":
        sql = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'ebbtide'"
    else:
        sql = "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"
    return [row[0] for row in db.rows(sql)]
