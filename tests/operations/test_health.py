import shutil
from datetime import datetime
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ebbtide.operations.health import ALERTS
from ebbtide.operations.metrics import METRICS
from ebbtide.policy.health import HealthSettings
from tests.operations.scenes import DAYS, ROWS, days_ago, health, in_ledger, ran, write
from tests.support.databases import only
from tests.support.project import make_log

sqlite_only = only("sqlite")


def samples(text):
    return {
        (sample.name.removeprefix("ebbtide_"), *(v for k, v in sample.labels.items() if k != "stream")): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_health_needs_only_the_ledger(project, db, monkeypatch):
    monkeypatch.setenv("APP", db.url)
    monkeypatch.setenv("COLD", str(project.store))
    ledger = {} if db.dialect == "sqlite" else {"ledger": db.url}
    ran(project, {"keep": "50y"}, source={"url": "${APP}"}, store={"url": "${COLD}"}, **ledger)
    assert project.cli("verify", "--sample", "1").code == 0
    assert project.cli("status", "--json").json["streams"]["api_log"]["archived_rows"] == ROWS
    monkeypatch.delenv("APP")
    monkeypatch.delenv("COLD")
    shutil.rmtree(project.store)
    facts = health(project)
    assert (facts["alerts"], facts["archived_rows"], facts["chunk_states"]) == (set(), ROWS, {"purged": DAYS})
    assert (facts["backlog"]["rows"], facts["backlog"]["overdue_seconds"], facts["store"]["staging_files"]) == (0, 0, 0)
    assert facts["last_success"] < facts["verification"]["last_at"] < facts["store"]["seen_at"]
    assert "ago" in project.cli("health").out


@sqlite_only
def test_silence_is_not_health(project, db):
    make_log(db, 4, 1)
    write(project)
    assert health(project)["alerts"] == {"ledger"} and not project.state_dir.exists()
    found = samples(project.cli("metrics").out)
    assert (found["healthy",], found["alert", "ledger"]) == (0, 1) and ("archived_rows",) not in found
    project.approve()
    assert health(project)["alerts"] == {"never_run"}
    (project.state_dir / "ledger.sqlite3").write_bytes(b"not a database" * 100)
    assert health(project)["alerts"] == {"ledger"}


@sqlite_only
def test_missed_and_dead_runs_are_told_from_live_ones(project):
    ran(project)
    in_ledger(project, "UPDATE ebbtide_runs SET started_at = ?, finished_at = ?", days_ago(1.5), days_ago(1.5))
    assert health(project)["alerts"] == {"missed_schedule"}
    write(project, health={"max_run_age": "2d", "max_success_age": "1d"})
    assert health(project)["alerts"] == {"no_success"}
    write(project)
    in_ledger(project, "UPDATE ebbtide_runs SET finished_at = NULL, exit_code = NULL")
    assert health(project)["last_run"]["running"] and health(project)["alerts"] == {"no_success"}
    in_ledger(project, "UPDATE ebbtide_leases SET renewed_at = ?", days_ago(1))
    assert health(project)["alerts"] == {"no_success", "missed_schedule", "run_died"}


@sqlite_only
def test_a_failed_run_shows_until_one_succeeds(project):
    ran(project)
    write(project, {"hot": "40d"})
    assert project.cli("run").code == 3
    assert (facts := health(project))["alerts"] == {"run_failed"} and facts["last_run"]["causes"] == ["unapproved"]
    project.approve()
    assert project.cli("run").code == 0 and health(project)["alerts"] == set()


@sqlite_only
def test_blocked_periods_come_with_count_cause_and_the_backlog_behind_them(project, db):
    ran(project, {"blocked_by": "status = 'failed' AND id > 20"}, code=3)
    facts = health(project)
    assert facts["alerts"] == {"blocked", "backlog", "no_success"} and facts["blocked_periods"] == 2
    assert facts["blocked"][0] == {"period": "2020-01-03", "cause": "blocked", "rows": 2}
    assert (facts["backlog"]["rows"], facts["backlog"]["oldest"], facts["backlog"]["trend"]) == (20, "2020-01-03", None)
    due_since = datetime.fromisoformat("2020-02-03T00:00Z").timestamp()
    assert facts["backlog"]["overdue_seconds"] == pytest.approx(datetime.now().timestamp() - due_since, abs=600)
    db.insert("api_log", [(100, datetime(2020, 1, 9), "done", None, 0)])
    project.cli("run")
    found = samples(project.cli("metrics").out)
    assert (found["overdue_online_rows",], found["backlog_trend",], found["alert", "blocked"]) == (21, 1, 1)
    db.execute("UPDATE api_log SET status = 'done'")
    assert project.cli("run").code == 0
    assert (facts := health(project))["alerts"] == set() and facts["backlog"]["trend"] == "shrinking"


@sqlite_only
def test_with_purge_off_overdue_rows_are_counted_but_raise_no_alert(project):
    ran(project, {"keep": "1y", "expiry_grace": "none"}, purge=False)
    found = samples(project.cli("metrics").out)
    assert (found["healthy",], found["overdue_online_rows",], found["overdue_archived_rows",]) == (1, ROWS, ROWS)


@sqlite_only
def test_expiry_is_overdue_only_after_the_grace_and_the_delay(project):
    ran(project, {"keep": "1y"})
    for age, rows, alerts in ((6, 0, set()), (8, ROWS, set()), (10, ROWS, {"expiry_overdue"})):
        in_ledger(project, "UPDATE ebbtide_chunks SET published_at = ?", days_ago(age))
        assert ((facts := health(project))["overdue_expiry"]["rows"], facts["alerts"]) == (rows, alerts)


@sqlite_only
def test_stuck_chunks_staging_files_and_a_full_disk_are_alerts(project):
    ran(project)
    stuck = "UPDATE ebbtide_chunks SET state = 'staging', published_at = '', attempt = 'a', run_id = ? WHERE period = ?"
    in_ledger(project, stuck, "20200301T000000.000000Z-abcdef", "2020-01-02")
    assert (facts := health(project))["alerts"] == {"stuck"} and facts["stuck_chunks"] == ["20200102-0001"]
    (project.store / "api_log/staging").mkdir(exist_ok=True)
    (project.store / "api_log/staging/left.tmp").touch()
    write(project, health={"min_free_percent": 50})
    project.cli("verify")
    assert health(project)["store"]["staging_files"] == 1
    in_ledger(project, "UPDATE ebbtide_observations SET body = json_set(body, '$.volumes.store.free_bytes', 1)")
    assert health(project)["alerts"] == {"stuck", "staging", "low_space"}


@sqlite_only
def test_samples_rotate_and_damage_shows_until_it_is_mended(project):
    ran(project)
    in_ledger(project, "UPDATE ebbtide_chunks SET published_at = ?", days_ago(100))
    sound = (file := project.data_files("api_log")[1]).read_bytes()
    file.write_bytes(sound[:-1])
    assert health(project)["alerts"] == {"unverified"}
    turns = [project.cli("verify", "--sample", "25%", "--json") for _ in range(DAYS)]
    assert [(turn.code, turn.json["streams"]["api_log"]["chunks"]) for turn in turns] == [
        (0, 1),
        (5, 0),
        (5, 1),
        (5, 1),
    ]
    assert (facts := health(project))["alerts"] == {"verify_failed"}
    assert facts["verification"]["damaged"] == ["20200102-0001"]
    file.write_bytes(sound)
    assert project.cli("verify", "--sample", "1").code == 0 and health(project)["alerts"] == set()
    next((project.store / "_journal/entries").rglob("*.json")).write_text("{}")
    assert project.cli("verify", "--sample", "1").code == 5 and health(project)["alerts"] == {"verify_failed"}


@sqlite_only
@pytest.mark.parametrize("sample", ["0", "0%", "101%", "-1", "1.5", "all"])
def test_a_bad_sample_is_refused(project, sample):
    write(project)
    result = project.cli("verify", f"--sample={sample}")
    assert result.code == 2 and "such as 5%" in result.err and not project.state_dir.exists()


@sqlite_only
def test_metrics_replace_their_file_whole(project, tmp_path):
    ran(project)
    (folder := tmp_path / "collector").mkdir()
    (file := folder / "ebbtide.prom").write_text("old")
    with file.open() as reader:
        result = project.cli("metrics", "--output", file)
        assert (result.code, result.out, reader.read()) == (0, "", "old")
    assert samples(file.read_text())["chunks", "purged"] == DAYS and list(folder.iterdir()) == [file]
    assert [project.cli("metrics", "--output", path).code for path in (folder, folder / "no/such")] == [2, 2]


@sqlite_only
@pytest.mark.parametrize("command", ["metrics", "report"])
def test_output_replaces_an_earlier_output_and_no_other_file(project, db, command):
    ran(project)
    (link := project.folder / "link.html").symlink_to(db.name)
    ledger = project.state_dir / "ledger.sqlite3"
    for path in (Path(db.name), link, project.policy, ledger, project.data_files("api_log")[0]):
        before = path.read_bytes()
        result = project.cli(command, "--output", path)
        assert (result.code, path.read_bytes() == before) == (2, True) and "--output" in result.err, path
    (own := project.folder / "latest").touch()
    assert [project.cli(command, "--output", own).code for _ in range(2)] == [0, 0]


def test_every_alert_metric_and_threshold_is_documented():
    runbook, monitoring = ((Path(__file__).parents[2] / f"docs/{p}.md").read_text() for p in ("runbook", "monitoring"))
    assert [alert for alert in ALERTS if f"| `{alert}` |" not in runbook] == []
    names = [metric.name for metric in METRICS] + HealthSettings.written_keys()
    assert [name for name in names if f"`{name}`" not in monitoring] == []


@sqlite_only
def test_a_run_that_only_finishes_chunks_is_no_success(project, db):
    make_log(db, 4, 1)
    write(project)
    project.approve()
    assert project.cli("run", "--finish-only").code == 0
    assert "no_success" in health(project)["alerts"]
    assert project.cli("run").code == 0
    assert "no_success" not in health(project)["alerts"]
