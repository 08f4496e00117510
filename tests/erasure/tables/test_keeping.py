"""Retained and held rows stay, with their parents and children and no others. So do a newcomer's."""

from datetime import UTC, datetime

import pytest

from ebbtide.erasure.locations.table import removing
from ebbtide.errors import LockedError, RefusedError
from ebbtide.policy import load_policy
from ebbtide.sources import connect
from tests.erasure.scenes import ANN, person, write_subject
from tests.erasure.tables.scenes import (
    OLD,
    OWN,
    RECENT,
    SHOP,
    USERS,
    ask,
    erase,
    ids,
    make_invoices,
    make_shop,
    statuses,
    table,
)
from tests.support.databases import only

TAX = {"for": "10y", "time": "issued_at", "ref": "Tax code 147"}
ENTRIES = table(parent="invoices", join={"invoice_id": "id"})
EVERYTHING = ("users", "orders", "items", "invoices", "entries")
WITH_ONE_INVOICE, WITH_NONE = [[1, 2], [11, 20], [200], [2, 3], [2, 3]], [[2], [20], [200], [3], [3]]
BY = ("--by", "counsel", "--reason", "dispute")


def test_a_retained_invoice_keeps_its_parents_and_children_until_its_time(project, db):
    make_shop(db)
    make_invoices(db)
    write_subject(project, SHOP | {"invoices": OWN | {"retain": TAX}, "entries": ENTRIES})
    _, verdicts = erase(project, notes=(notes := {}))
    assert ids(db, *EVERYTHING) == WITH_ONE_INVOICE
    for name in ("users", "orders", "invoices", "entries"):
        [kept] = verdicts[name].retained
        assert (verdicts[name].status, kept.basis, kept.count) == ("retained", "Tax code 147", 1)
        assert kept.until == RECENT.replace(year=RECENT.year + 10, tzinfo=UTC)
    db.execute("UPDATE invoices SET issued_at = %s", [OLD])
    assert ask(project, "users", "verify", notes=notes).status == "failed"
    assert statuses(erase(project, notes=notes)[1]) == {"passed"}
    assert ids(db, *EVERYTHING) == WITH_NONE


def held_shop(project, db, **stream):
    make_shop(db)
    make_invoices(db)
    streams = {"invoices": {"time": "issued_at", "children": {"entries": {"join": {"invoice_id": "id"}}}} | stream}
    write_subject(project, SHOP | {"invoices": OWN, "entries": ENTRIES}, streams)
    project.approve()


def hold(project, *scope):
    assert project.cli("hold", "add", "case-1", "--stream", "invoices", *scope, *BY).code == 0


def test_one_invoice_under_hold_goes_after_its_release(project, db):
    held_shop(project, db)
    hold(project, "--match", "id=2")
    _, verdicts = erase(project, notes=(notes := {}))
    assert ids(db, *EVERYTHING) == WITH_ONE_INVOICE
    assert [(kept.basis, kept.until) for kept in verdicts["users"].retained] == [("hold case-1", None)]
    assert project.cli("hold", "release", "case-1", *BY).code == 0
    assert statuses(erase(project, notes=notes)[1]) == {"passed"}
    assert ids(db, *EVERYTHING) == WITH_NONE


@only("sqlite")
@pytest.mark.parametrize("scope", [("--from", "2010-01-01"), ("--match", "entries.id=2"), ()], ids=str)
def test_holds_by_date_or_by_child_and_compliance_keeps_count(project, db, scope):
    held_shop(project, db, keep={"for": "10y", "basis": "business" if scope else "compliance"})
    if scope:
        hold(project, *scope)
    erase(project)
    assert ids(db, *EVERYTHING) == WITH_ONE_INVOICE


@only("sqlite")
def test_a_hold_outlives_its_stream_and_a_busy_stream_is_waited_for(project, db):
    held_shop(project, db)
    policy = load_policy(project.policy)
    with connect(policy.source_address("app"), policy.sources["app"], writable=True) as purger:
        assert purger.try_lock(purger.describe(("main", "invoices")))
        with pytest.raises(LockedError):
            ask(project, "entries", "erase")
    hold(project)
    write_subject(project, SHOP | {"invoices": OWN, "entries": ENTRIES})
    with pytest.raises(RefusedError, match="case-1"):
        ask(project, "entries", "erase")
    assert ids(db, "entries") == [1, 2, 3]


@only("sqlite")
def test_a_hold_that_is_placed_during_an_erasure_waits_for_it_and_binds_it(project, db, monkeypatch):
    held_shop(project, db)
    run, codes = removing.Remover.run, []

    def interrupted(remover):
        if not codes:
            codes.append(project.cli("hold", "add", "late", "--stream", "invoices", "--wait", "1s", *BY).code)
        return run(remover)

    monkeypatch.setattr(removing.Remover, "run", interrupted)
    assert (ask(project, "invoices", "erase"), codes, ids(db, "invoices")) == (0, [3], [1, 2, 3])


def arrive(db):
    db.insert("users", [(1, "newcomer@x.test", None)])
    db.insert("orders", [(10, 1)])
    db.insert("items", [(100, 10)])


@only("sqlite", "mysql")
@pytest.mark.parametrize("is_recorded", [True, False], ids=["erased_at", "killed_before_it_was_recorded"])
def test_a_newcomer_with_the_id_keeps_their_rows_and_the_retained_one_still_goes(project, db, is_recorded):
    make_shop(db, linked=False)
    make_invoices(db, linked=False)
    write_subject(project, SHOP | {"invoices": OWN | {"retain": TAX}, "entries": ENTRIES})
    erase(project, person(user_id=1, email=ANN), notes=(notes := {}))
    arrive(db)
    db.insert("invoices", [(4, 1, 10, OLD)])
    db.execute("UPDATE invoices SET issued_at = %s", [OLD])
    ann = person(user_id=1, email=ANN, erased_at=datetime.now(UTC) if is_recorded else None)
    assert statuses(erase(project, ann, notes=notes)[1]) == {"passed"}
    assert ids(db, *EVERYTHING) == [[1, 2], [10, 20], [100, 200], [3, 4], [3]]


@only("sqlite")
def test_ids_are_freed_by_the_clock_that_times_tickets(project, db, monkeypatch):
    make_shop(db)
    write_subject(project, SHOP)
    monkeypatch.setattr("ebbtide.erasure.clock.now", lambda: datetime(2040, 1, 1, tzinfo=UTC))
    erase(project, notes=(notes := {}))
    assert [note["freed_at"] for note in notes["users"].values()] == ["2040-01-01T00:00:00+00:00"]


@only("sqlite")
def test_rows_that_come_late_go_while_nobody_has_the_id(project, db):
    make_shop(db, linked=False)
    write_subject(project, SHOP)
    erase(project, notes=(notes := {}))
    db.insert("orders", [(12, 1)])
    assert erase(project, person(user_id=1, erased_at=datetime.now(UTC)), notes=notes)[0]["orders"] == 1


@only("sqlite")
def test_rows_that_could_be_either_persons_stay_and_are_reported_unless_they_are_dated(project, db):
    make_shop(db, linked=False)
    make_invoices(db, linked=False)
    db.execute("DELETE FROM entries")
    write_subject(project, {"users": USERS, "invoices": OWN})
    ask(project, "users", "erase", notes=(notes := {}))
    db.insert("users", [(1, "newcomer@x.test", None)])
    db.insert("invoices", [(4, 1, None, datetime(2999, 1, 1))])
    ann = person(user_id=1, email=ANN, erased_at=datetime.now(UTC))
    assert erase(project, ann, notes=notes)[1]["invoices"].status == "could_not_check"
    assert ids(db, "invoices") == [1, 2, 3, 4]
    write_subject(project, {"users": USERS, "invoices": OWN | {"created": "issued_at"}})
    assert statuses(erase(project, ann, notes=notes)[1]) == {"passed"}
    assert ids(db, "users", "invoices") == [[1, 2], [3, 4]]
