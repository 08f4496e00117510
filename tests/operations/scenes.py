import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

from tests.support.project import make_log

ROWS, DAYS = 40, 4


def write(project, stream=None, health=None, **top):
    """The test machine's disk may be full, which is not what most tests are about."""
    project.write({"api_log": stream or {}}, health={"min_free_percent": 0} | (health or {}), **top)


def ran(project, stream=None, health=None, code=0, **top):
    make_log(project.db, ROWS, DAYS, young=2)
    write(project, stream, health, **top)
    project.approve()
    assert (result := project.cli("run")).code == code, result


def health(project):
    """The stream's facts, and its alerts under `alerts`."""
    result = project.cli("health", "--json")
    facts = result.json["streams"]["api_log"]
    alerts = {problem["cause"] for problem in facts["problems"]}
    assert (result.code, result.json["healthy"]) == ((3, False) if alerts else (0, True))
    return facts | {"alerts": alerts}


def in_ledger(project, sql, *values):
    with closing(sqlite3.connect(project.state_dir / "ledger.sqlite3")) as ledger, ledger:
        return ledger.execute(sql, values).fetchall()


def days_ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).isoformat()
