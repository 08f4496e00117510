import threading

import pytest

import ebbtide
from tests.restore.scenes import (
    DAY_1,
    DAY_2,
    archive,
    as_previewed,
    counts,
    create,
    files,
    ids,
    journal,
    let_pins_end,
    restore,
    run,
)
from tests.support.databases import only
from tests.support.project import make_log


def test_previews_by_default_then_inserts_only_what_is_missing(db, project):
    make_log(db, 30, 3, young=2)
    copy = db.snapshot("api_log")
    archive(project)
    db.execute(f"INSERT INTO api_log SELECT * FROM {copy} WHERE id IN (4, 25)")
    stored = files(project)

    preview = project.cli("restore", "api_log")
    assert preview.code == 0 and "would restore 28 rows" in preview.out and "--execute" in preview.out
    assert (ids(db), files(project)) == ([4, 25, 31, 32], stored)

    assert counts(as_previewed(project)) == {"inserted": 28, "identical": 2}
    assert counts(as_previewed(project)) == {"identical": 30}
    assert db.difference("api_log", copy) == 0
    assert [(entry["inserted"], entry["identical"]) for entry in journal(project, "restore")] == [(28, 2), (0, 30)]


def test_pinned_rows_stay_then_go_without_a_new_chunk_unless_changed(db, project, monkeypatch):
    make_log(db, 10, 2)
    archive(project)
    manifests, archived = project.manifests("api_log"), project.archived("api_log")
    assert restore(project, "--execute")["pinned_until"]
    db.execute("UPDATE api_log SET body = 'changed' WHERE id = 3")
    assert run(project)["online_before_boundary"] == {"pinned": 10}
    assert db.count("api_log") == 10

    let_pins_end(monkeypatch)
    after = project.cli("run", "--json").json["streams"]["api_log"]
    assert after["online_before_boundary"] == {"conflict": 1}
    assert db.rows("SELECT id, body FROM api_log") == [(3, "changed")]
    assert (project.manifests("api_log"), project.archived("api_log")) == (manifests, archived)


@only("sqlite")
@pytest.mark.parametrize("damaged", ["data_files", "manifests"])
@pytest.mark.parametrize("into", [(), ("--into", "side")])
def test_a_damaged_chunk_is_skipped_and_the_others_come_back(db, project, damaged, into):
    make_log(db, 6, 3)
    archive(project)
    file = getattr(project, damaged)("api_log")[1]
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.chmod(0o600)
    file.write_bytes(data)
    assert as_previewed(project, *into, code=5)["chunks"] == 2
    assert ids(db, *into[1:]) == [1, 2, 5, 6]
    assert journal(project, "restore")[0]["failure"] == "damaged"


def test_dates_are_inclusive_in_the_policys_zone_and_cut_into_months(db, project):
    create(db)
    # Shanghai is eight hours ahead: these straddle the start of 31 January and the end of 1 February there.
    times = ["01-30 15:59:59", "01-30 16:00:00", "01-31 16:00:00", "02-01 15:59:59", "02-01 16:00:00", "03-05 00:00:00"]
    db.insert("api_log", [(n, f"2020-{at}") for n, at in enumerate(times, 1)])
    archive(project, {"timezone": "Asia/Shanghai"}, period="month", time={"column": "created_at", "timezone": "UTC"})
    assert as_previewed(project, "--from", "2020-01-31", "--to", "2020-02-01")["chunks"] == 2
    assert ids(db) == [2, 3, 4]


@only("sqlite")
def test_chunks_are_chosen_by_id(db, project):
    make_log(db, 6, 3)
    archive(project)
    first, _, last = (entry["chunk"]["id"] for entry in journal(project, "purge_finished"))
    as_previewed(project, "--chunk", first, "--chunk", last)
    assert ids(db) == [1, 2, 5, 6]
    assert [pin["chunk"] for pin in journal(project, "pin")] == [first, last]


def test_where_selects_rows_and_stays_out_of_the_journal(db, project):
    make_log(db, 20, 2)
    copy = db.snapshot("api_log")
    archive(project)
    as_previewed(project, "--where", "status = 'failed' AND amount > 2 -- why not")
    assert ids(db) == [10, 15, 20]
    assert db.difference("api_log", copy, "id IN (10, 15, 20)") == 0
    assert journal(project, "restore")[0]["filtered"] and "amount" not in str(journal(project, "restore"))


@only("sqlite")
def test_bad_arguments_change_nothing(db, project):
    create(db, "body text")
    db.insert("api_log", [(1, DAY_1, "7"), (2, DAY_2, "secret")])
    archive(project)
    stored = files(project)
    for arguments, said in {
        ("--from", "2020-01-02", "--to", "2020-01-01"): "--from is later",
        ("--chunk", "../nope"): "has no chunk",
        ("--where", " "): "--where is empty",
        ("--where", "nope = 1"): "nope",
        ("--where", "id = = 1"): "--where does not work",
        ("--where", "body::int = 7"): "check its types",
        ("--into", ""): "cannot be empty",
    }.items():
        result = project.cli("restore", "api_log", "--execute", *arguments)
        assert result.code == 2 and said in result.err and "secret" not in result.err + result.out, result
    assert (ids(db), files(project)) == ([], stored)
    assert "no archived rows match" in project.cli("restore", "api_log", "--from", "2021-01-01").out


def test_counters_move_past_restored_ids_and_generated_values_are_recomputed(db, project):
    key = {
        "postgresql": "id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        "mysql": "id bigint AUTO_INCREMENT PRIMARY KEY",
        "sqlite": "id INTEGER PRIMARY KEY AUTOINCREMENT",
    }[db.dialect]
    columns = "n int, twice int GENERATED ALWAYS AS (n * 2) STORED"
    create(db, columns, key=key)
    before = "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO';" * (db.dialect == "mysql")
    override = "OVERRIDING SYSTEM VALUE" * (db.dialect == "postgresql")
    db.execute(
        f"{before}INSERT INTO api_log (id, created_at, n) {override} VALUES (0, '{DAY_1}', 1), (9, '{DAY_1}', 2)"
    )
    copy = db.snapshot("api_log")
    archive(project)
    db.execute("DROP TABLE api_log")
    create(db, columns, key=key)
    as_previewed(project)
    assert db.difference("api_log", copy) == 0
    db.insert("api_log", [{"created_at": DAY_2}])
    assert ids(db) == [0, 9, 10]


@only("postgresql")
def test_a_shared_sequence_moves_forward_and_none_moves_back(db, project):
    db.execute("CREATE SEQUENCE shared")
    create(db, "n serial", key="id bigint PRIMARY KEY DEFAULT nextval('shared')")
    db.insert("api_log", [(9, DAY_1, 9)])
    archive(project)
    db.execute("ALTER SEQUENCE api_log_n_seq RESTART WITH 1000")
    restore(project, "--execute")
    assert db.rows(f"INSERT INTO api_log (created_at) VALUES ('{DAY_2}') RETURNING id, n") == [(10, 1000)]


def test_while_a_run_holds_the_lock_only_previews_and_side_tables_work(db, project, monkeypatch):
    monkeypatch.setattr("ebbtide.lifecycle.tenure._PATIENCE_SECONDS", 0)
    make_log(db, 4, 2)
    archive(project)
    db.insert("api_log", [(5, DAY_2, "done", None, None)])
    working, release = threading.Event(), threading.Event()

    def hold(_name, so_far):
        if so_far.rows_purged:
            working.set()
            release.wait()

    running = threading.Thread(target=lambda: ebbtide.Ebbtide(project.policy).run(progress=hold))
    running.start()
    try:
        assert working.wait(60)
        assert counts(restore(project, "--execute", code=4)) == {}
        assert restore(project)["inserted"] == restore(project, "--into", "side", "--execute")["inserted"] == 5
    finally:
        release.set()
        running.join()
    assert (ids(db), ids(db, "side")) == ([], [1, 2, 3, 4, 5])


def test_a_stop_keeps_and_records_what_was_done_and_the_same_command_finishes(db, project):
    make_log(db, 9, 3)
    copy = db.snapshot("api_log")
    archive(project)
    stop = threading.Event()
    result = ebbtide.Ebbtide(project.policy).restore("api_log", execute=True, stop=stop, progress=lambda *_: stop.set())
    assert (result.exit_code, ids(db)) == (3, [1, 2, 3])
    assert [(entry["inserted"], entry["failure"]) for entry in journal(project, "restore")] == [(3, "stopped")]
    assert run(project)["online_before_boundary"] == {"pinned": 3}
    assert counts(as_previewed(project)) == {"inserted": 6, "identical": 3}
    assert db.difference("api_log", copy) == 0
