from tests.support.project import make_log


def test_freed_space_is_told_apart_from_file_size_and_the_advice_is_not_run(project, db):
    make_log(db, 3000, 1, young=1000)
    db.execute("ANALYZE TABLE api_log" if db.dialect == "mysql" else "ANALYZE api_log")
    project.write({"api_log": {}})
    project.approve()
    done = project.cli("run")
    space = project.cli("status", "--json").json["streams"]["api_log"]["last_run"]["space"]
    assert space["file_bytes"] >= space["file_bytes_before"]
    assert 0.5 < space["reusable_bytes"] / space["file_bytes_before"] < 0.9
    assert "freed for reuse; files take" in done.out and space["advice"] in done.out
    if db.dialect == "sqlite":
        assert space["reusable_bytes"] == db.value("PRAGMA freelist_count") * db.value("PRAGMA page_size")
    statement = space["advice"].split(": ")[1].partition(";")[0]
    assert statement.startswith("OPTIMIZE" if db.dialect == "mysql" else "VACUUM")
    db.execute(statement)
    assert project.cli("run", "--json").json["streams"]["api_log"]["space"] is None
