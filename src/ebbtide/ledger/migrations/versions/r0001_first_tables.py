"""The first tables, and the view of boundaries that applications read."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Date, Index, Integer, LargeBinary, String, Text
from sqlalchemy.dialects import mysql

revision = "0001"
down_revision = None

_BOUNDARIES = """
VIEW ebbtide_boundaries AS
SELECT 'stream' AS kind, name, archived_before, online_rows, updated_at FROM ebbtide_streams
UNION ALL
SELECT 'group', group_name, CASE WHEN COUNT(archived_before) = COUNT(*) THEN MIN(archived_before) END,
       SUM(online_rows), MAX(updated_at)
FROM ebbtide_streams WHERE group_name IS NOT NULL GROUP BY group_name
"""


def _create(name: str, *items: Any) -> None:
    # MySQL commits each statement, so a migration that was killed starts again among its own tables.
    op.execute(f"DROP TABLE IF EXISTS ebbtide_{name}")
    op.create_table(f"ebbtide_{name}", *items, mysql_engine="InnoDB", mysql_collate="utf8mb4_bin")


def upgrade() -> None:
    op.execute("DROP VIEW IF EXISTS ebbtide_boundaries")
    _create(
        "streams",
        Column("name", String(191), primary_key=True),
        Column("store_id", String(32), nullable=False),
        Column("group_name", String(191)),
        Column("journal_number", BigInteger, nullable=False),
        Column("archived_before", Date),
        Column("online_rows", BigInteger),
        Column("updated_at", String(32), nullable=False),
    )
    _create(
        "leases",
        Column("stream", String(191), primary_key=True),
        Column("fence", BigInteger, nullable=False),
        Column("run_id", String(40), nullable=False),
        Column("holder", String(255), nullable=False),
        Column("renewed_at", String(32), nullable=False),
    )
    _create(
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
    _create(
        "runs",
        Column("id", String(40), primary_key=True),
        Column("stream", String(191), primary_key=True),
        Column("started_at", String(32), nullable=False),
        Column("finished_at", String(32)),
        Column("exit_code", Integer),
        Column("outcome", Text),
        Index("ebbtide_runs_by_stream", "stream", "started_at"),
    )
    _create(
        "journal",
        Column("store_id", String(32), primary_key=True),
        Column("number", BigInteger, primary_key=True, autoincrement=False),
        Column("sha256", String(64), primary_key=True),
        Column("kind", String(32), nullable=False),
        Column("stream", String(191), nullable=False),
        Column("at", String(32), nullable=False),
        Column("body", Text().with_variant(mysql.LONGTEXT(), "mysql"), nullable=False),
        Index("ebbtide_journal_by_kind", "store_id", "stream", "kind", "number", "sha256"),
    )
    _create(
        "observations",
        Column("stream", String(191), primary_key=True),
        Column("topic", String(16), primary_key=True),
        Column("run_id", String(40), primary_key=True),
        Column("at", String(32), nullable=False),
        Column("body", Text, nullable=False),
    )
    _create(
        "verifications",
        Column("stream", String(191), primary_key=True),
        Column("id", String(32), primary_key=True),
        Column("attempt", String(32), nullable=False),
        Column("at", String(32), nullable=False),
        Column("cause", String(32)),
    )
    op.execute(f"CREATE {_BOUNDARIES}")
