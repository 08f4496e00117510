import shutil
from datetime import UTC, date, datetime, timedelta

import pytest

from ebbtide import Ebbtide, Policy
from ebbtide.errors import UnapprovedError
from ebbtide.guards.approvals import require_approval
from tests.support.databases import only
from tests.support.project import make_log


def ask(site, *args, code=0, stream="api_log"):
    result = site.cli(*args, "--json")
    assert result.code == code, result
    return result.json["streams"][stream]


def sign(site, command, by, **expected):
    return ask(site, command, "--by", by, "--reason", f"{by} says so", **expected)


def hot_before(day):
    """The `hot` under which the rows from before this day of January 2020 are due."""
    return f"{(datetime.now(UTC).date() - date(2020, 1, day)).days}d"


def test_each_change_to_what_is_deleted_stops_the_stream_and_is_named(site):
    make_log(site.db, 1, 1, table="other")
    clone, base = shutil.copy(site.db.name, site.folder / "clone.db"), {"keep": "50y"}
    site.write({"api_log": base})
    site.approve()
    in_stream = {
        "table": "other",
        "time": {"column": "created_at", "timezone": "Asia/Tokyo"},
        "where": "id > 0",
        "blocked_by": "id < 0",
        "hot": "31d",
        "keep": "51y",
        "expiry_grace": "none",
        "children": {"other": {"join": {"id": "id"}}},
        "exception": {"hot": "1d", "until": "2999-01-01", "reason": "disk"},
    }
    at_top = {"source": {"url": f"sqlite:///{clone}"}, "timezone": "Asia/Tokyo", "second_approver": True}
    for key, value in (in_stream | at_top).items():
        site.write(
            {"api_log": base | ({key: value} if key in in_stream else {})}, **{key: value} if key in at_top else {}
        )
        problem = ask(site, "run", code=3)["problems"][0]
        assert problem["cause"] == "unapproved" and f"({key})" in problem["message"]
    site.write({"api_log": base}, store={"url": "elsewhere"})
    assert ask(site, "run", code=3)["problems"][0]["cause"] == "unapproved"
    assert (site.db.count("api_log"), site.data_files("api_log")) == (65, [])


@only("postgresql")
def test_a_comment_a_new_password_and_the_purge_switch_stop_nothing(db, project):
    make_log(db, 2, 1)
    project.write({"api_log": {}}, purge=False, source={"url": f"{db.url}?sslpassword=old"})
    project.approve()
    user, _, rest = db.url.partition("@")
    rotated = f"{user if user.count(':') > 1 else user + ':rotated'}@{rest}?sslpassword=new"
    project.write({"api_log": {"personal": True, "describes": "api_log"}}, source={"url": rotated})
    project.policy.write_text("# Reviewed in March.\n" + project.policy.read_text())
    assert ask(project, "run")["rows_purged"] == 2


def test_a_preview_counts_with_purge_off_and_records_nothing(site):
    site.write({"api_log": {}}, purge=False)
    found = ask(site, "approve", "--dry-run")
    assert (found["impact"]["rows_to_purge"], found["journal_entry"]) == (60, None)
    assert "newly purge 60 rows" in site.cli("approve", "--dry-run").out
    assert not site.store.exists() and not site.state_dir.exists()
    assert site.cli("approve").code == 2


@pytest.mark.parametrize(
    ("old", "new", "rows"),
    [
        ({"hot": hot_before(3)}, {"hot": hot_before(6)}, 30),
        ({"hot": hot_before(6)}, {"hot": hot_before(3)}, 0),
        ({"where": "status = 'done'"}, {"where": "status = 'failed'"}, 12),
        ({"where": "status = 'done'"}, {"hot": hot_before(3)}, 4),
        ({"blocked_by": "id = 35"}, {}, 30),
        ({}, {"archive": False}, 60),
        ({}, {"keep": "50y"}, 0),
        ({"archive": False, "keep": "1d"}, {"archive": False, "hot": "1d"}, 0),
    ],
)
def test_only_rows_that_the_approved_rule_spares_count_as_new(site, old, new, rows):
    site.write({"api_log": old})
    site.approve()
    site.write({"api_log": new})
    assert ask(site, "approve", "--dry-run")["impact"]["rows_to_purge"] == rows


def test_a_shorter_keep_counts_the_files_that_would_go(site):
    site.write({"api_log": {}})
    site.approve()
    ask(site, "run")
    site.write({"api_log": {"keep": "1y"}})
    impact = ask(site, "approve", "--dry-run")["impact"]
    assert (impact["files_to_destroy"], impact["chunks_expiring_sooner"]) == (0, 6)
    site.write({"api_log": {"keep": "1y", "expiry_grace": "none"}})
    impact = sign(site, "approve", "dana")["impact"]
    assert (impact["files_to_destroy"], impact["rows_to_destroy"], len(site.data_files("api_log"))) == (6, 60, 6)


def test_a_source_that_cannot_be_counted_is_said_to_be_unknown(site):
    site.write({"api_log": {"table": "absent"}})
    impact = sign(site, "approve", "dana")["impact"]
    assert impact["rows_to_purge"] is None and "no table 'absent'" in impact["unknown"]


def test_history_says_what_changed_who_asked_and_who_approved(site):
    site.write({"api_log": {}})
    sign(site, "approve", "dana")
    site.write({"api_log": {"hot": "7d"}})
    sign(site, "request", "sam")
    ask(site, "run", code=3)
    site.write({"api_log": {"hot": "1d"}})
    assert ask(site, "changes")["history"][-1]["state"] == "stale"
    assert "no longer what sam requested" in sign(site, "approve", "dana", code=3)["problems"][0]["message"]
    ask(site, "request", "--by", "kim", "--reason", "OPS-1", "--basis", "ops")
    sign(site, "approve", "dana")
    shutil.rmtree(site.state_dir)
    first, dropped, last = ask(site, "changes")["history"]
    assert (first["requested"], dropped["state"], last["state"], last["basis"]) == (
        None,
        "superseded",
        "approved",
        "ops",
    )
    assert (last["requested"]["by"], last["approved"]["by"]) == ("kim", "dana")
    assert last["changes"] == [{"key": "hot", "before": "30d", "after": "1d"}]
    assert "30d -> 1d" in site.cli("changes").out


@only("postgresql")
def test_a_roles_own_search_path_cannot_turn_an_approved_rule_on_another_table(db, project):
    make_log(db, 4, 1)
    project.write({"api_log": {}})
    project.approve()
    db.execute(
        "CREATE SCHEMA AUTHORIZATION CURRENT_USER; CREATE TABLE api_log (LIKE public.api_log INCLUDING ALL);"
        "INSERT INTO api_log SELECT * FROM public.api_log"
    )
    own = db.value("SELECT current_schema()::text")
    refused = project.cli("run")
    assert refused.code and f"means {own}.api_log" in refused.err and db.count("api_log") == 4
    pinned = {"url": f"{db.url}?options=-csearch_path%3D{own}"}
    for stream, source in (({}, pinned), ({"table": f"{own}.api_log"}, None)):
        project.write({"api_log": stream}, source=source)
        assert ask(project, "plan")["rows_to_purge"] == 4
        ask(project, "run", code=3)


def test_with_a_second_approver_nobody_approves_their_own_request(site):
    site.write({"api_log": {}}, second_approver=True)
    sign(site, "approve", "dana", code=3)
    assert not site.store.exists()
    sign(site, "request", "Sam Lee")
    assert sign(site, "request", "kim")["journal_entry"] is None
    sign(site, "approve", " sam.lee", code=3)
    ask(site, "run", code=3)
    sign(site, "approve", "dana")
    assert ask(site, "run")["rows_purged"] == 60


def test_the_second_approver_rule_takes_two_people_to_lift(site):
    site.write({"api_log": {}}, second_approver=True)
    sign(site, "request", "sam")
    sign(site, "approve", "dana")
    site.write({"renamed": {"table": "api_log"}})
    sign(site, "approve", "sam", code=3, stream="renamed")
    site.write({"api_log": {}}, store={"url": "elsewhere"})
    sign(site, "approve", "sam", code=3)
    site.write({"renamed": {"table": "api_log"}}, store={"url": "elsewhere"})
    sign(site, "approve", "sam", code=3, stream="renamed")
    site.write({"api_log": {}})
    shutil.rmtree(site.state_dir)
    ask(site, "run", code=3)
    sign(site, "approve", "sam", code=3)
    sign(site, "request", "sam")
    sign(site, "approve", "sam", code=3)
    sign(site, "approve", "dana")
    site.write({"api_log": {"hot": "1d"}})
    assert sign(site, "approve", "sam")["journal_entry"]
    site.write({"renamed": {"table": "api_log"}}, store={"url": "elsewhere"})
    assert sign(site, "approve", "sam", stream="renamed")["journal_entry"]


@pytest.mark.parametrize("keep", [{}, {"keep": "2d"}, {"keep": "forever"}])
def test_no_exception_destroys_unarchived_rows_before_their_compliance_keep(site, keep):
    exception = {"hot": "1d", "until": "2999-01-01", "reason": "disk"} | keep
    stream = {"hot": "50y", "archive": False, "keep": {"for": "50y", "basis": "compliance"}, "exception": exception}
    site.write({"api_log": stream})
    result = site.cli("approve", "--by", "sam", "--reason", "disk")
    assert result.code == 2 and "compliance" in result.err


def test_when_an_exception_ends_the_terms_that_were_approved_with_it_return(site, monkeypatch):
    until = datetime.now(UTC).date() + timedelta(days=3)
    exception = {"hot": hot_before(3), "until": str(until), "reason": "an inquiry"}
    site.write({"api_log": {"exception": exception}})
    found = sign(site, "approve", "dana")
    assert (found["impact"]["rows_to_purge"], found["impact_after_exception"]["rows_to_purge"]) == (20, 60)
    library = Ebbtide(site.policy)
    before = library.policy
    assert library.run().streams["api_log"].rows_purged == 20
    site.write({"api_log": {"exception": exception | {"until": "2020-01-01"}}})
    ask(site, "run", code=3)
    monkeypatch.setattr(Policy, "today", until + timedelta(days=1))
    with pytest.raises(UnapprovedError, match="ended after this command began"):
        require_approval(before, before.streams["api_log"], None)
    assert library.run().streams["api_log"].rows_purged == 40
    site.write({"api_log": {}})
    assert ask(site, "check")["approved"]


@pytest.mark.parametrize(
    ("exception", "message"),
    [
        ({"hot": "1d", "reason": "x"}, "'until' is missing"),
        ({"hot": "1d", "until": "2999-01-01"}, "'reason' is missing"),
        ({"until": "2999-01-01", "reason": "x"}, "its own 'hot' or 'keep'"),
        ({"keep": "1d", "until": "2999-01-01", "reason": "x"}, "shorter than 'hot'"),
    ],
)
def test_an_exception_needs_an_end_a_reason_and_sound_terms(site, exception, message):
    site.write({"api_log": {"exception": exception}})
    result = site.cli("check")
    assert result.code == 2 and message in result.err and "line" in result.err


def test_explain_gives_the_dates_the_winning_basis_and_the_approver(site):
    keep = ["20y", {"for": "30y", "basis": "compliance", "ref": "Act 7"}]
    exception = {"keep": "10y", "until": "2999-01-01", "reason": "cost"}
    site.write({"api_log": {"hot": "1mo", "keep": keep, "exception": exception}})
    assert ask(site, "explain")["approval"] is None
    sign(site, "approve", "dana")
    found = ask(site, "explain", "api_log", "--date", "2020-01-30")
    assert (found["purged_from"], found["destroyed_from"]) == ("2020-03-01", "2050-01-31")
    assert (found["basis"], found["ref"], found["approval"]["approved"]["by"]) == ("compliance", "Act 7", "dana")
    assert found["conflicts"] == ["Its exception cannot shorten the `keep` of 30y (compliance, Act 7)."]
    ask(site, "run")
    site.write({"api_log": {"keep": "40y"}})
    shown = site.cli("explain").out
    assert "Next expiry  2060-01-02" in shown and "the stream is stopped" in shown


@pytest.mark.parametrize(
    ("log", "warned"),
    [
        ({"personal": True}, True),
        ({"personal": True, "keep": "3y"}, True),
        ({"personal": True, "keep": {"for": "2y", "from": "archived"}}, True),
        ({"personal": True, "keep": "24mo"}, False),
        ({"personal": True, "archive": False}, False),
        ({"keep": "3y"}, False),
    ],
)
def test_check_warns_when_personal_data_outlives_what_it_describes(site, log, warned):
    site.write({"api_log": log | {"describes": "orders"}, "orders": {"class": "state", "keep": "2y"}})
    assert ["personal data" in warning for warning in ask(site, "check")["warnings"]] == [True] * warned


def test_a_hold_shows_in_the_impact_and_the_explanation_without_its_value(site):
    site.write({"api_log": {}})
    site.approve()
    ask(site, "run")
    scope = ("--stream", "api_log", "--to", "2020-01-02", "--match", "status=failed")
    ask(site, "hold", "add", "case-1", *scope, "--by", "lee", "--reason", "a dispute")
    site.write({"api_log": {"keep": "1y", "expiry_grace": "none"}})
    impact = ask(site, "approve", "--dry-run")["impact"]
    assert (impact["files_to_destroy"], impact["rows_to_destroy"], impact["chunks_held"]) == (6, 56, 2)
    shown = site.cli("explain", "--date", "2020-01-02").out
    assert "unless held" in shown and "by lee: a dispute" in shown and "failed" not in shown
    assert "case-1 outranks `keep` in up to 2 overdue chunks" in shown
    assert "unless held" not in site.cli("explain", "--date", "2020-01-03").out
    site.approve()
    ask(site, "run")
    assert len(site.archived("api_log")) == 60 - impact["rows_to_destroy"]


def test_the_impact_spares_a_chunk_that_is_all_held_but_not_one_that_cannot_be_read(site):
    site.write({"api_log": {}})
    site.approve()
    ask(site, "run")
    ask(site, "hold", "add", "case-1", "--stream", "api_log", "--to", "2020-01-02", "--by", "lee", "--reason", "suit")
    site.write({"api_log": {"keep": "1y", "expiry_grace": "none"}})
    impact = ask(site, "approve", "--dry-run")["impact"]
    assert (impact["files_to_destroy"], impact["rows_to_destroy"], impact["chunks_held"]) == (4, 40, 2)
    site.data_files("api_log")[0].write_bytes(b"damaged")
    impact = ask(site, "approve", "--dry-run")["impact"]
    assert impact["rows_to_destroy"] == 50 and impact["unknown"]
