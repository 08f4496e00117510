"""A matched value is a literal of the column's type, online and in archives, and is shown to nobody by default."""

import pytest

from ebbtide import Ebbtide
from ebbtide.archive import catching_up
from ebbtide.guards.holds import active_holds, covered, may_touch
from ebbtide.lifecycle.workspace import Workspace
from tests.faults.scenes import LOG, approved_log
from tests.holds.scenes import SIGNED, hold, release, trail
from tests.related.tables import SHOP, ask, create, day, ids, make_shop, start
from tests.support.databases import only

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
QUOTES = "x' OR '1'='1 \\ %s ? é"
# The column's type, a value as SQL, and the same as a person types it.
COMMON = [("bigint", "-9007199254740993", "-9007199254740993"), ("decimal(10, 2)", "1.5", "1.50")]
TYPES = {
    "postgresql": [
        ("uuid", f"'{UUID}'", UUID.upper()),
        ("inet", "'::1'", "0:0:0:0:0:0:0:1"),
        ("boolean", "true", "true"),
        ("real", "1.1", "1.1"),
        ("bytea", "'\\x00ff'", "00ff"),
        ("char(5)", "'ab'", "ab"),
        ("timestamptz", "'2020-05-01 10:00Z'", "2020-05-01T12:00+02:00"),
        ("time", "'10:30'", "10:30"),
    ],
    "mysql": [
        ("uuid", f"'{UUID}'", UUID.upper()),
        ("enum('a', 'b')", "'b'", "B"),
        ("float", "1.1", "1.1"),
        ("varbinary(4)", "x'00ff'", "0x00ff"),
        ("varchar(9) CHARACTER SET latin1", "'José '", "JOSÉ"),
        ("date", "'2020-05-01'", "2020-05-01"),
    ],
    "sqlite": [("", "42", "42"), ("BLOB", "x'00ff'", "00ff"), ("TEXT COLLATE NOCASE", "'Ann'", "ANN")],
}


def held_in_archive(project, stream: str) -> list[int]:
    with Workspace(Ebbtide(project.policy).policy) as workspace:
        archive = workspace.archive(workspace.stream(stream))
        catching_up.survey(archive)
        found = []
        for chunk in archive.in_order():
            holds, contents = may_touch(active_holds(archive.journal, stream), archive, chunk), archive.read(chunk)
            found += contents.batch.root.filter(covered(holds, archive, contents))["id"].to_pylist()
        return sorted(found)


def test_a_value_of_any_type_holds_its_own_row_online_and_in_the_archive(project):
    db, cases = project.db, COMMON + TYPES[project.db.dialect]
    columns = "".join(f", c{n} {kind}" for n, (kind, _, _) in enumerate(cases))
    create(db, LOG, f"id integer PRIMARY KEY, created_at TIME, body text{columns}")
    db.insert(LOG, [{"id": n, "created_at": day(1), "body": QUOTES if n == 20 else "x"} for n in range(22)])
    db.execute("; ".join(f"UPDATE {LOG} SET c{n} = {sql} WHERE id = {n}" for n, (_, sql, _) in enumerate(cases)))
    start(project, {LOG: {}}, purge=False)
    ask(project, "run")
    for n, (_, _, typed) in enumerate(cases):
        hold(project, "--match", f"c{n}={typed}", name=f"case{n}")
    hold(project, "--match", f"body={QUOTES}")
    assert held_in_archive(project, LOG) == [*range(len(cases)), 20]
    start(project, {LOG: {}})
    ask(project, "run")
    assert ids(db, LOG) == [*range(len(cases)), 20]


@only("sqlite")
def test_archived_rows_are_held_by_date_by_child_and_when_in_doubt(project):
    make_shop(project.db)
    start(project, SHOP)
    ask(project, "run")
    project.db.execute("ALTER TABLE orders ADD COLUMN buyer integer")
    for scope, held in [
        (("--from", "2020-01-02"), [3]),
        (("--match", "note.id=211"), [2]),
        (("--match", "note.id=211", "--match", "id=1"), []),
        (("--match", "buyer=7", "--to", "2020-01-01"), [1, 2]),
    ]:
        hold(project, *scope, stream="orders")
        assert held_in_archive(project, "orders") == held
        release(project)


@only("postgresql", "mysql")
def test_a_value_that_the_column_cannot_have_is_refused_without_being_repeated(project):
    labels = "mood" if project.db.dialect == "postgresql" else "enum('sad')"
    if project.db.dialect == "postgresql":
        project.db.execute("CREATE TYPE mood AS ENUM ('sad')")
    create(project.db, LOG, f"id integer PRIMARY KEY, created_at TIME, who uuid, feeling {labels}")
    start(project, {LOG: {}})
    for column in ("id", "created_at", "who", "feeling"):
        refusal = hold(project, "--match", f"{column}=ann", code=2).err
        assert "is not one that" in refusal and "ann" not in refusal
    assert trail(project, "--kind", "hold") == []


@only("sqlite")
def test_a_mistaken_request_is_refused_and_records_nothing(project):
    approved_log(project)
    hold(project, "--match", "id=1", name="taken")
    for args, options, advice in [
        (("--match", "staus=ann"), {}, "the nearest is 'status'"),
        (("--match", "ann"), {}, "COLUMN=VALUE"),
        (("--match", "status="), {}, "is empty"),
        (("--match", "id=1", "--match", "id=2"), {}, "second hold"),
        (("--match", "id=1 OR 1=1"), {}, "not one that"),
        (("--match", "body=" + "x" * 501), {}, "at most"),
        (("--from", "2020-02-01", "--to", "2020-01-01"), {}, "swap them"),
        (("--to", "9999-12-31"), {}, "open end"),
        (("--by", " "), {}, "one line"),
        ((), {"name": "a b"}, "name takes"),
        ((), {"stream": "api_lg"}, "api_log"),
        ((), {"stream": None}, "--all-streams"),
        (("--all-streams", "--match", "nobody=1"), {"stream": None}, "No stream has"),
        (("--match", "id=2"), {"name": "taken"}, "covers other rows"),
    ]:
        refusal = hold(project, *args, **options, code=2).err
        assert advice in refusal and "ann" not in refusal.replace("annot", ""), args
    assert project.cli("hold", "release", "takn", *SIGNED).code == 2
    assert "already holds" in hold(project, "--match", "id=1", name="taken").out
    assert len(trail(project, "--kind", "hold", "--kind", "hold_release")) == 1


@only("sqlite")
@pytest.mark.parametrize("form", [(), ("--json",)])
def test_the_value_is_shown_only_when_asked_for(project, form):
    approved_log(project)
    results = [hold(project, "--match", "body=request 2", *form)]
    for command in ("plan", "run", "status", "hold list", "audit list"):
        results.append(project.cli(*command.split(), *form))
    assert [result.code for result in results] == [0] * 6 and "subpoena" in results[4].out
    files = [project.state_dir / "retention.log", *(project.state_dir / "runs").iterdir()]
    assert "request 2" not in repr(results) + "".join(path.read_text() for path in files)
    assert "request 2" in project.cli("hold", "list", "--show-values", *form).out
