"""The ledger's tables as the newest migration leaves them. Times are ISO 8601 text in UTC."""

from typing import Any

from sqlalchemy import BigInteger, Column, Date, Index, Integer, LargeBinary, MetaData, String, Table, Text
from sqlalchemy.dialects import mysql, sqlite
from sqlalchemy.schema import CreateIndex, CreateTable

metadata = MetaData()


def _table(name: str, *items: Any) -> Table:
    return Table(f"ebbtide_{name}", metadata, *items, mysql_engine="InnoDB", mysql_collate="utf8mb4_bin")


streams = _table(
    "streams",
    Column("name", String(191), primary_key=True),
    Column("store_id", String(32), nullable=False),
    Column("group_name", String(191)),
    Column("journal_number", BigInteger, nullable=False),
    Column("archived_before", Date),
    Column("online_rows", BigInteger),
    Column("updated_at", String(32), nullable=False),
)
leases = _table(
    "leases",
    Column("stream", String(191), primary_key=True),
    Column("fence", BigInteger, nullable=False),
    Column("run_id", String(40), nullable=False),
    Column("holder", String(255), nullable=False),
    Column("renewed_at", String(32), nullable=False),
)
chunks = _table(
    "chunks",
    Column("stream", String(191), primary_key=True),
    Column("id", String(32), primary_key=True),
    Column("attempt", String(32), primary_key=True),
    Column("revision", Integer, nullable=False),
    Column("period", Date, nullable=False),
    Column("starts_at", BigInteger, nullable=False),
    Column("ends_at", BigInteger, nullable=False),
    Column("basis", String(16), nullable=False),
    Column("run_id", String(40), nullable=False),
    Column("state", String(16), nullable=False),
    Column("rows", BigInteger, nullable=False),
    Column("child_rows", BigInteger, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("manifest_sha256", String(64), nullable=False),
    Column("published_at", String(32), nullable=False),
    Column("deleted", BigInteger, nullable=False),
    Column("marks", LargeBinary().with_variant(mysql.LONGBLOB(), "mysql")),
    Column("cause", String(32)),
)
runs = _table(
    "runs",
    Column("id", String(40), primary_key=True),
    Column("stream", String(191), primary_key=True),
    Column("started_at", String(32), nullable=False),
    Column("finished_at", String(32)),
    Column("exit_code", Integer),
    Column("outcome", Text),
    Index("ebbtide_runs_by_stream", "stream", "started_at"),
)
observations = _table(
    "observations",
    Column("stream", String(191), primary_key=True),
    Column("topic", String(16), primary_key=True),
    Column("run_id", String(40), primary_key=True),
    Column("at", String(32), nullable=False),
    Column("body", Text, nullable=False),
)
verifications = _table(
    "verifications",
    Column("stream", String(191), primary_key=True),
    Column("id", String(32), primary_key=True),
    Column("attempt", String(32), nullable=False),
    Column("at", String(32), nullable=False),
    Column("cause", String(32)),
)
journal = _table(
    "journal",
    Column("store_id", String(32), primary_key=True),
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("sha256", String(64), primary_key=True),
    Column("kind", String(32), nullable=False),
    Column("stream", String(191), nullable=False),
    Column("at", String(32), nullable=False),
    Column("body", Text().with_variant(mysql.LONGTEXT(), "mysql"), nullable=False),
    # In the order that entries are asked for, or SQLite walks the whole journal to find a stream's last approval.
    Index("ebbtide_journal_by_kind", "store_id", "stream", "kind", "number", "sha256"),
)


def for_sqlite() -> list[str]:
    """The statements that make these tables."""
    tables = metadata.sorted_tables
    steps: list[CreateTable | CreateIndex] = [
        *map(CreateTable, tables),
        *(CreateIndex(index) for table in tables for index in table.indexes),
    ]
    return [str(step.compile(dialect=sqlite.dialect())) for step in steps]
