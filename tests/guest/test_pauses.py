import shutil
from contextlib import closing
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from ebbtide import Ebbtide, load_policy
from ebbtide.guards import probes, throttle
from ebbtide.guards.control import Control
from ebbtide.policy import Window
from tests.guest.helpers import ROWS, eventually, first_pause, prepare, run_with
from tests.support.databases import only


def window(opens_in: int, closes_in: int) -> str:
    return "-".join(f"{datetime.now(UTC) + timedelta(hours=hours):%H:%M}" for hours in (opens_in, closes_in))


def test_a_pause_from_another_host_holds_a_running_job_with_its_lock_and_no_transaction(project, db, tmp_path):
    prepare(project)
    elsewhere = tmp_path / "elsewhere.yaml"
    elsewhere.write_text(project.policy.read_text() + "state_dir: other\n")
    other_host, seen = Ebbtide(elsewhere), {}

    def when_paused(reason):
        seen.update(reason=reason, rows=db.count("api_log"), status=other_host.status(offline=True))
        with closing(db.connect()) as connection:
            # Each of these would wait for, or fail on, any transaction that has touched the table.
            for sql in {
                "postgresql": ["BEGIN", "SET lock_timeout = '5s'", "LOCK api_log"],
                "mysql": ["LOCK TABLES api_log WRITE WAIT 5"],
                "sqlite": ["BEGIN EXCLUSIVE"],
            }[db.dialect]:
                connection.cursor().execute(sql)
        if db.dialect == "sqlite":
            seen["second run"] = other_host.run(max_time="20s").exit_code
        other_host.resume()

    result = run_with(project, lambda: other_host.pause(by="dana", reason="drill"), when_paused)
    assert result.exit_code == 0, result
    assert seen["rows"] == ROWS - 20 and db.count("api_log") == 0
    assert seen["reason"].startswith("dana ran `ebbtide pause`") and seen["reason"].endswith("(drill)")
    assert seen["status"].streams["api_log"].paused == seen["reason"]
    assert seen.get("second run", 4) == 4
    assert result.streams["api_log"].retries == 0


@only("sqlite")
def test_a_run_with_no_deadline_skips_a_paused_stream_even_with_a_new_ledger(project, db):
    prepare(project, streams=("api_log", "jobs"))
    assert project.cli("pause", "api_log", "--reason", "drill").out == "api_log: paused\n"
    assert project.cli("pause", "api_log", "--json").json["streams"]["api_log"]["changed"] is False
    shutil.rmtree(project.state_dir)
    done = project.cli("run", "--json")
    assert done.code == 3 and done.json["streams"]["api_log"]["problems"][0]["cause"] == "paused"
    assert "(drill); run `ebbtide resume api_log`" in done.err
    assert (db.count("api_log"), db.count("jobs")) == (ROWS, 0)
    assert "api_log: paused: " in project.cli("status").out
    assert project.cli("resume").out == "api_log: resumed\njobs: was not paused\n"
    assert project.cli("run").code == 0 and db.count("api_log") == 0


@only("sqlite")
def test_a_paused_stream_gives_way_to_the_next_and_comes_back(project, db):
    prepare(project, streams=("api_log", "jobs"))
    ebbtide = Ebbtide(project.policy)
    ebbtide.pause("api_log")

    def watch(name, so_far):
        if so_far.paused and not db.count("jobs"):
            ebbtide.resume()

    assert ebbtide.run(max_time="30s", progress=watch).exit_code == 0
    assert db.count("api_log") == 0


@only("sqlite")
@pytest.mark.parametrize("options", [(), ("--max-time", "1h")])
def test_a_run_ends_at_once_if_the_window_will_not_open_in_its_time(project, db, options):
    prepare(project, {"window": window(3, 5)})
    done = project.cli("run", *options)
    assert done.code == 3 and "outside the window" in done.err and db.count("api_log") == ROWS
    assert "outside the window" in project.cli("status", "--json").json["streams"]["api_log"]["paused"]


@only("sqlite")
def test_a_run_waits_for_a_window_that_it_can_reach_and_stops_when_it_closes(project, db, monkeypatch):
    class Clock(datetime):
        ahead = timedelta()

        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + cls.ahead

    def skip(hours):
        Clock.ahead = timedelta(hours=hours)

    monkeypatch.setattr(throttle, "datetime", Clock)
    prepare(project, {"window": window(1, 3)})
    result = run_with(project, lambda: skip(4), lambda _: skip(2), max_time="2h")
    assert [problem.cause for problem in result.streams["api_log"].problems] == ["paused"]
    assert db.count("api_log") == ROWS - 20


def test_the_wait_for_a_window_follows_the_clock_change():
    evening = datetime(2026, 3, 28, 23, 0, tzinfo=ZoneInfo("Europe/Berlin"))
    assert Window(time(4), time(6)).seconds_until_open(evening) == 4 * 3600


def test_a_probe_pauses_until_it_turns_false(project, db):
    db.execute("CREATE TABLE busy (n integer)")
    prepare(project, {"probe": "SELECT count(*) > 0 FROM busy"})
    seen = []

    def when_paused(reason):
        seen.append((reason, db.count("api_log")))
        db.execute("DELETE FROM busy")

    assert run_with(project, lambda: db.execute("INSERT INTO busy VALUES (1)"), when_paused).exit_code == 0
    assert seen == [("the probe asks for a pause", ROWS - 20)] and db.count("api_log") == 0


@pytest.mark.parametrize("sql", ["SELECT n FROM missing", "DELETE FROM api_log", "SELECT body FROM api_log"])
def test_a_probe_that_fails_or_writes_or_gives_text_pauses(project, db, sql):
    prepare(project, {"probe": sql})
    reason = first_pause(project)
    assert ("neither a boolean" if "body" in sql else "could not be checked") in reason and "request" not in reason
    assert f"A run would pause now: {reason}" in project.cli("check").out
    assert db.count("api_log") == ROWS


@only("postgresql")
def test_a_probe_that_hangs_pauses(project, db, monkeypatch):
    monkeypatch.setattr(probes, "ANSWER_SECONDS", 0)
    prepare(project, {"probe": "SELECT pg_sleep(60) IS NULL"})
    assert first_pause(project) == "the probe has not answered in 0 s"


@only("sqlite")
@pytest.mark.parametrize(
    ("options", "ending"), [((), "Paused for 1s (max_pause)"), (("--max-time", "1s"), "Out of time (--max-time)")]
)
def test_no_pause_lasts_for_ever_and_each_says_why(project, db, monkeypatch, options, ending):
    monkeypatch.setattr(throttle, "POLL_SECONDS", 0.05)
    prepare(project, {"probe": "SELECT 1", "max_pause": "1s"})
    done = project.cli("run", *options)
    assert done.code == 3 and ending in done.err and "the probe asks for a pause; the next run" in done.err
    assert done.err.count("api_log: paused: the probe asks for a pause\n") == 1
    assert '"event": "paused"' in (project.state_dir / "retention.log").read_text()


@only("postgresql")
def test_streams_share_one_cached_answer(project, db, monkeypatch):
    monkeypatch.setattr(throttle, "POLL_SECONDS", 3600)
    prepare(project, {"probe": "SELECT false AS asked_once"}, streams=("api_log", "jobs"))
    asked, ask = [], probes.Probe.ask
    monkeypatch.setattr(probes.Probe, "ask", lambda probe: (asked.append(probe), ask(probe)))
    assert project.cli("run").code == 0 and len(asked) == 1
    eventually(lambda: not db.count("pg_stat_activity", "application_name = 'ebbtide'"))


@only("sqlite")
@pytest.mark.parametrize("purge", [True, False])
def test_the_rate_is_shared_by_a_sources_streams(project, db, monkeypatch, purge):
    prepare(project, {"rows_per_second": 100}, streams=("api_log", "jobs"), parallel=2)
    project.policy.write_text(project.policy.read_text().replace("purge: true", f"purge: {purge}"))
    starts = []
    monkeypatch.setattr(throttle, "time", type("Frozen", (), {"monotonic": lambda: 0.0}))
    monkeypatch.setattr(Control, "sleep", lambda _, seconds, doing: starts.append(round(seconds * 100)))
    assert Ebbtide(load_policy(project.policy)).run().exit_code == 0
    step = 10 if purge else 20
    assert sorted(starts) == list(range(step, 2 * ROWS, step))
