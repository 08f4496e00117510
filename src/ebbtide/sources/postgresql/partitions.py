"""PostgreSQL's range partitions, each a table with a lock of its own."""

import re

import pyarrow as pa

from ebbtide.sources.base import FINGERPRINT, Select
from ebbtide.sources.partitions import LOCK_WAIT_SECONDS, PROOF_SECONDS, Partition, Partitions
from ebbtide.sources.postgresql.catalog import oid_of

_RANGE = re.compile(r"FOR VALUES FROM \((.+)\) TO \((.+)\)")
_TRUNCATE_EVENT = 32


class RangePartitions(Partitions):
    most_rows = 5_000_000

    def _bounds(self) -> list[tuple[tuple[str, str], str | None, str | None]]:
        rows = self.session.rows(
            "SELECT nspname::text, relname::text, pg_get_expr(relpartbound, 0) FROM pg_inherits "
            "JOIN pg_class c ON c.oid = inhrelid JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE inhparent = {oid_of(self.session, self.table.place)} AND NOT inhdetachpending"
        )

        def typed(bound: str) -> str | None:
            return None if bound in ("MINVALUE", "MAXVALUE") else f"({bound})::{self.family.clock.column.sql_type}"

        return [((row[0], row[1]), typed(m[1]), typed(m[2])) for row in rows if (m := _RANGE.fullmatch(row[2]))]

    def hindrance(self) -> str | None:
        tree = f"(SELECT relid::oid FROM pg_partition_tree({oid_of(self.session, self.table.place)}))"
        published, triggered = self.session.rows(
            "SELECT EXISTS (SELECT FROM pg_publication_tables "
            f"WHERE to_regclass(format('%I.%I', schemaname, tablename))::oid IN {tree}), "
            f"EXISTS (SELECT FROM pg_trigger WHERE tgrelid IN {tree} AND tgtype::int & {_TRUNCATE_EVENT} <> 0)"
        )[0]
        if published:
            return "it is published for logical replication, which may not pass a truncation on"
        return "it has a trigger on TRUNCATE" if triggered else None

    def _tail(self, partition: Partition) -> str:
        """Through the parent, for which the policy's SQL and the grants were written."""
        time = self.session.picks(self.table, [self.family.clock.column.name])[0].sql
        tests = [f"{time} {sign} {bound}" for sign, bound in zip((">=", "<"), partition.bounds, strict=True) if bound]
        return f"FROM {self.session.quote(*self.table.place)} WHERE {' AND '.join(tests)}"

    def count(self, partition: Partition) -> int:
        return int(self.session.value(f"SELECT count(*) {self._tail(partition)}"))

    def empty(self, partition: Partition, fingerprints: pa.Array, drop: bool) -> bool:
        session, name, reason = self.session, self.session.quote(*partition.place), self.family.reason(self.session)
        with session.transaction():
            session.execute(f"SET LOCAL lock_timeout = {int(LOCK_WAIT_SECONDS * 1000)}")
            session.execute(f"SET LOCAL statement_timeout = {PROOF_SECONDS * 1000}")
            # The parent first, as every other statement does. Dropping needs it to itself.
            session.execute(
                f"LOCK TABLE ONLY {session.quote(*self.table.place)} IN {'ACCESS' if drop else 'ROW'} EXCLUSIVE MODE"
            )
            session.execute(f"LOCK TABLE {name} IN ACCESS EXCLUSIVE MODE")
            session.assert_defined_as(self.table)
            tail = self._tail(partition)
            if not (
                self._is_as_listed(partition)
                and session.is_unchanged(Select(self.table, [], tail), pa.table({FINGERPRINT: fingerprints}))
                and not (reason and session.rows(f"SELECT 1 {tail} AND {reason} <> 0 LIMIT 1"))
            ):
                return False
            session.execute("SET LOCAL statement_timeout = 0")
            session.execute(f"{'DROP' if drop else 'TRUNCATE'} TABLE {name}")
            session.commit()
        return True
