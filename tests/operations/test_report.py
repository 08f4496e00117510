import hashlib
import re
import shutil
from datetime import date
from zoneinfo import ZoneInfo

from ebbtide.ledger import Chunk, State
from ebbtide.operations.timeline import stretches
from ebbtide.policy import Calendar
from tests.operations.scenes import ROWS, days_ago, health, in_ledger, ran, write
from tests.support.databases import only

sqlite_only = only("sqlite")
KEEP = [{"for": "1y"}, {"for": "50y", "basis": "compliance", "ref": "Tax code <147>"}]


def report(project, *options, code=0):
    """The page, and its words without markup."""
    file = project.folder / "report.html"
    result = project.cli("report", "--output", file, *options)
    assert result.code == code and hashlib.sha256(file.read_bytes()).hexdigest() in result.out, result
    page = file.read_text()
    return page, " ".join(re.sub(r"<style>.*</style>|<[^>]*>", " ", page, flags=re.DOTALL).split())


@sqlite_only
def test_the_report_has_rule_approver_timeline_and_holds_but_no_value_or_markup(project):
    ran(project, {"keep": KEEP, "blocked_by": "status = 'failed' AND id > 30"}, code=3)
    who = ("--by", "<script>dana</script>", "--reason", "Subpoena")
    held = project.cli("hold", "add", "case-7", "--stream", "api_log", "--match", "body=request 2", *who)
    assert held.code == 0, held
    page, words = report(project)
    for expected in (
        "50 years: compliance, Tax code &lt;147&gt;",
        "UTC tester test online 30d, kept 1y or 50y in force",
        "Archived, and purged from the database 2020-01-01 2020-01-03 30",
        "Archived, and not yet purged 2020-01-04 2020-01-04 8",
        "Overdue online 10 counted now",
        "case-7 All dates rows chosen by body",
        "&lt;script&gt;dana",
        "A blocked period holds back",
        "Hash chain checked",
    ):
        assert expected in words
    assert not re.search(r"request 2|'failed'|<script|<link|<img|src=|url\(|://", page)
    assert str(project.folder) not in page


@sqlite_only
def test_the_report_says_what_it_could_not_find_out(project):
    ran(project)
    write(project, {"hot": "40d"})
    words = report(project, "--offline")[1]
    assert "0 of 1 rules approved" in words and "Overdue online 0 as of" in words and f"{ROWS} rows archived" in words
    shutil.rmtree(project.store)
    words = report(project, code=1)[1]
    assert "unknown rows archived" in words and "Not checked" in words and "section is incomplete" in words
    assert project.cli("report", "--output", project.policy).code == 2 and "streams" in project.policy.read_text()


@sqlite_only
def test_held_archives_are_not_overdue(project):
    ran(project, {"keep": "1y"})
    who = ("--by", "dana", "--reason", "Subpoena")
    assert project.cli("hold", "add", "case-7", "--stream", "api_log", "--to", "2020-01-01", *who).code == 0
    in_ledger(project, "UPDATE ebbtide_chunks SET published_at = ?", days_ago(8))
    overdue = health(project)["overdue_expiry"]
    assert (overdue["rows"], overdue["held_rows"]) == (30, 10)
    assert "Overdue in archive 30 and 10 under a hold" in report(project)[1]


def test_a_timeline_joins_like_periods_and_keeps_what_a_hold_saved_from_expiry():
    def chunk(month, state, rows):
        return Chunk("s", "", 1, "", date(2020, month, 1), 0, 0, "", "", state, rows)

    live = [
        chunk(3, State.PURGED, 1),
        chunk(5, State.PURGED, 4),
        chunk(6, State.PUBLISHED, 2),
        chunk(6, State.PURGED, 3),
    ]
    gone = [chunk(1, State.EXPIRED, 7), chunk(2, State.EXPIRED, 8), chunk(3, State.EXPIRED, 9)]
    found = stretches(
        Calendar(ZoneInfo("UTC"), "month"), live, gone, date(2020, 6, 1), date(2020, 9, 1), date(2020, 10, 5)
    )
    assert [(each.place, f"{each.first:%m-%d} {each.last:%m-%d}", each.rows) for each in found] == [
        ("expired", "01-01 02-29", 15),
        ("archived", "03-01 05-31", 5),
        ("both", "06-01 06-30", 5),
        ("overdue", "07-01 08-31", 0),
        ("online", "09-01 10-05", 0),
    ]


@sqlite_only
def test_expired_periods_are_on_the_timeline_and_no_longer_overdue(project):
    ran(project, {"keep": "1y", "expiry_grace": "none"})
    words = report(project)[1]
    assert f"Expired and destroyed 2020-01-01 2020-01-04 {ROWS}" in words and f"{ROWS} rows expired" in words
    facts = health(project)
    assert (facts["alerts"], facts["archived_rows"], facts["overdue_expiry"]["rows"]) == (set(), 0, 0)
