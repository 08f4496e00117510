"""A tombstone is a digest of names and a normalised value. No change of policy may leave it matching nothing."""

from contextlib import nullcontext
from unittest.mock import patch

import pytest
import yaml

from ebbtide.erasure.tickets.book import Book
from ebbtide.errors import PolicyError
from tests.erasure.scenes import IDS, book_of, make_users, write_subject
from tests.erasure.shop import ask, entries, erase, ids, make_user_log
from tests.erasure.streams.scenes import cold, ok, shown
from tests.support.databases import only

pytestmark = only("sqlite")
ANN, USER_ID, EMAIL = "Ann@X.test", IDS["user_id"], IDS["email"]
USERS = {"kind": "table", "source": "app", "match": {"id": "user_id"}}
APPROVE = ["approve", "--by", "dana", "--reason", "A change"]
COMMANDS = [
    ["query", "SELECT id FROM api_log"],
    ["get", "api_log", "id=9"],
    ["restore", "api_log", "--execute"],
    ["run", "api_log"],
    ["run"],
    ["check"],
    APPROVE,
    ["erase", "user", "user_id=2"],
    ["erase", "user", "user_id=2", "--execute"],
    ["erasures", "replay"],
]
both_ways = pytest.mark.parametrize("was", [True, False], ids=["turned off", "turned on"])


def declare(project, named: dict, key: str = "user_id", by: str = "email", **keys) -> None:
    locations = {
        "users": USERS | {"match": {"id": key}},
        "api_log": {"kind": "stream", "match": {"body": by}},
    }
    write_subject(project, locations, {"api_log": {}}, ids=named, **keys)


def with_case(ignored: bool) -> dict:
    return IDS | {"email": EMAIL | {"ignore_case": ignored}}


def as_in_0_2_0():
    append = Book.append

    def without_ids(book, kind, **body):
        append(book, kind, **{key: value for key, value in body.items() if key != "ids"})

    return patch.object(Book, "append", without_ids)


def archived(project, named: dict = IDS, **keys) -> None:
    make_users(project.db), make_user_log(project.db)
    project.db.execute(f"UPDATE users SET email = '{ANN}' WHERE id = 1")
    project.db.execute(f"UPDATE api_log SET body = '{ANN}' WHERE user_id = 1")
    declare(project, named, **keys)
    project.approve()
    ok(project, "run")


def erased_and_back(project, named: dict = IDS, old: bool = False) -> None:
    archived(project, named)
    with as_in_0_2_0() if old else nullcontext():
        assert erase(project)["state"] == "complete"
    project.db.execute(f"INSERT INTO api_log VALUES (9, '2020-01-05 00:00:00', 1, '{ANN}')")


def assert_refused(project, advice: str, commands=COMMANDS[:1]) -> None:
    for command in commands:
        answer = project.cli(*command)
        assert (answer.code, advice in " ".join(answer.err.split())) == (2, True), (command, answer)
        assert ANN.lower() not in (answer.out + answer.err).lower()


def assert_stays_out(project) -> None:
    assert shown(project) == [2, 4]
    ok(project, "run")
    assert (cold(project), ids(project, "api_log")) == ([2, 4], [])


@both_ways
def test_a_change_of_ignore_case_stops_the_work_until_it_is_undone(project, was):
    erased_and_back(project, with_case(was))
    declare(project, with_case(not was))
    assert_refused(project, f"set `ignore_case: {str(was).lower()}` again", COMMANDS)
    assert (cold(project), ids(project, "api_log"), ids(project, "users")) == ([2, 4], [9], [2])
    declare(project, with_case(was))
    assert_stays_out(project)


@both_ways
def test_tombstones_of_0_2_0_match_and_are_guarded_from_the_next_run(project, was):
    erased_and_back(project, with_case(was), old=True)
    before = entries(project)
    assert shown(project) == [2, 4]
    ok(project, "erasures", "run"), ok(project, "erasures", "run")
    assert entries(project) == before + 1
    declare(project, with_case(not was))
    assert_refused(project, f"set `ignore_case: {str(was).lower()}` again")
    declare(project, with_case(was))
    assert_stays_out(project)


def test_ignore_case_is_fixed_by_a_ticket_in_its_grace_and_not_by_a_cancelled_one(project):
    archived(project, grace="7d")
    ticket = erase(project)["id"]
    declare(project, with_case(False))
    assert_refused(project, "set `ignore_case: true` again")
    declare(project, IDS)
    ok(project, "erasures", "cancel", ticket, *APPROVE[1:])
    declare(project, with_case(False))
    assert shown(project) == [1, 2, 3, 4]


def test_an_id_is_fixed_only_once_it_has_a_tombstone_even_one_that_replay_adds(project, db):
    archived(project, with_case(False))
    db.execute("ALTER TABLE users ADD created_at TEXT DEFAULT '2019-01-01 00:00:01'")
    db.execute("UPDATE users SET email = NULL WHERE id = 1")
    erase(project)
    declare(project, with_case(True))
    db.execute(f"INSERT INTO users (id, email) VALUES (1, '{ANN}')")
    project.policy.write_text(
        project.policy.read_text().replace("kind: table", "kind: table\n        created: created_at")
    )
    project.approve()
    assert len(ask(project, "erasures", "replay")["tickets"]) == 1
    declare(project, with_case(False))
    assert_refused(project, "set `ignore_case: true` again")


def test_recording_the_ids_of_an_old_ticket_vouches_for_no_archive(project):
    archived(project)
    with as_in_0_2_0():
        write_subject(project, {"users": USERS}, {"api_log": {}})
        erase(project)
    declare(project, IDS)
    project.approve()
    assert (cold(project), shown(project)) == ([1, 2, 3, 4], [2, 4])


def test_a_process_that_stays_open_refuses_a_ticket_from_under_another_policy(project):
    archived(project, with_case(True))
    with book_of(project) as book:
        declare(project, with_case(False))
        erase(project)
        for _ in range(2):
            with pytest.raises(PolicyError, match="set `ignore_case: false` again"):
                book.refresh()


def test_a_subject_cannot_move_onto_a_fleet_under_its_name(project, db):
    make_users(db)
    write_subject(project, {"users": USERS})
    project.approve()
    erase(project)
    write_subject(project, {"users": USERS}, top={"source": {"url": None, "shards": {"eu": db.url}}})
    assert_refused(project, "give the new subject another name", [APPROVE, ["erasures", "replay"]])


def test_an_id_that_is_dropped_comes_back_only_as_it_was(project):
    erased_and_back(project)
    write_subject(project, {"users": USERS}, ids={"user_id": USER_ID})
    project.approve()
    declare(project, with_case(False))
    assert_refused(project, "set `ignore_case: true` again")


@pytest.mark.parametrize(
    ("named", "key", "by"),
    [
        ({"email": USER_ID | {"ignore_case": True}, "user_id": EMAIL | {"ignore_case": False}}, "email", "user_id"),
        (IDS | {"mail": EMAIL}, "user_id", "mail"),
        (IDS | {"email": EMAIL | {"column": "deleted_at"}, "mail": EMAIL}, "user_id", "mail"),
    ],
    ids=["swapped", "a second name", "the old name reused"],
)
def test_a_column_cannot_go_by_another_ids_name(project, named, key, by):
    erased_and_back(project)
    declare(project, named, key, by)
    assert_refused(project, f"name it {'email' if key == 'user_id' else 'user_id'} again")


@pytest.mark.parametrize(("old", "new"), [("  user:", "  customer:"), (" email\n", " mail\n")], ids=["subject", "id"])
def test_a_new_name_is_refused_even_if_the_locations_change_with_it(project, old, new):
    erased_and_back(project)
    policy = yaml.safe_load(project.policy.read_text())
    subject = policy["subjects"].pop("user")
    name, by = ("customer", "email") if "user" in old else ("user", "mail")
    locations = {"api_log": {"kind": "stream", "match": {"body": by, "user_id": "user_id"}}}
    policy["subjects"][name] = subject | {"ids": {"user_id": USER_ID, by: EMAIL}, "locations": locations}
    project.policy.write_text(yaml.safe_dump(policy))
    assert_refused(project, f"name it {old.strip().strip(':')} again")


def test_an_id_may_follow_its_column_to_a_new_name(project, db):
    erased_and_back(project)
    db.execute("ALTER TABLE users RENAME COLUMN email TO mail")
    declare(project, IDS | {"email": EMAIL | {"column": "mail"}})
    assert_stays_out(project)


def test_a_second_subject_takes_new_requests_under_the_other_setting(project):
    erased_and_back(project, with_case(False))
    policy = yaml.safe_load(project.policy.read_text())
    policy["subjects"]["member"] = policy["subjects"]["user"] | {"ids": with_case(True)}
    project.policy.write_text(yaml.safe_dump(policy))
    project.approve()
    assert_stays_out(project)
    ok(project, "erase", "member", "email=BOB@x.test", "--execute")
    assert (cold(project), ids(project, "users")) == ([], [])
