"""What names suggest. A wrong guess costs one edit, so these lean towards protecting."""

import re

from ebbtide.sources.tables import Column, Table

_FINANCIAL = (
    "invoice payment payout ledger transaction txn refund charge billing bill balance tax taxes receipt payroll salary "
    "wallet settlement accounting credit debit deposit withdrawal finance financial"
)
_AUDIT = "audit auditlog audittrail compliance consent legal"
# These count only as a name's last word: user_events is a log, and event_types is not.
_STATE = (
    "user account customer member tenant organization organisation company employee profile role permission group "
    "setting config configuration product plan subscription contract type category country currency state flag key "
    "secret credential migration version schema lock sequence"
)
_MIGRATIONS = "flyway databasechangelog databasechangeloglock alembic migration ebbtide"
_BIRTH = "created creation create inserted logged occurred recorded received sent timestamp ts"
_TIME = "at on time date ts timestamp datetime when epoch created"
# A row is not old because one of these is.
_NO_AGE = "birth birthday birthdate born dob expires expiry expiration expire expired due until deadline deleted next"
_LATER = "updated update modified changed last"


def words(name: str) -> list[str]:
    parts = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower())
    return [part if len(part) < 3 else re.sub(r"(?<!s)s$", "", re.sub(r"ies$", "y", part)) for part in parts]


def _any(found: list[str], vocabulary: str) -> bool:
    return not set(words(vocabulary)).isdisjoint(found)


def reason_to_protect(name: str) -> str | None:
    found = words(name)
    for kind, vocabulary in (("financial", _FINANCIAL), ("audit", _AUDIT)):
        if _any(found, vocabulary):
            return kind
    return "state" if _any(found[-1:], _STATE) or _any(found, _MIGRATIONS) else None


def is_detail_of(child: str, parent: str) -> bool:
    """As order_items is of orders."""
    stem = words(parent)
    return bool(stem) and words(child)[: len(stem)] == stem


def time_columns(table: Table) -> list[Column]:
    """Columns that may say how old a row is, the likeliest first."""

    def rank(column: Column) -> tuple[bool, ...]:
        found = words(column.name)
        return _any(found, _LATER), not _any(found, _BIRTH), not table.index_on(column.name), column.nullable

    def may_be(column: Column) -> bool:
        found = words(column.name)
        named = _any(found[-1:], _TIME) or _any(found, _BIRTH)
        return (is_typed_as_time(column) or (named and found[-1] not in ("by", "id"))) and not _any(found, _NO_AGE)

    return sorted(filter(may_be, table.columns), key=rank)


def is_typed_as_time(column: Column) -> bool:
    return column.kind in ("timestamp", "timestamptz", "date") or (
        column.kind == "string" and bool(re.search("date|time", column.sql_type.lower()))
    )
