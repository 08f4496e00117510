"""Replica lag, table sizes and binlog marks on MySQL and MariaDB."""

from typing import Any

from ebbtide.errors import RefusedError, SourceError, TransientError
from ebbtide.sources.base import Session
from ebbtide.sources.mysql.session import Connection
from ebbtide.sources.operations import LagMeter, NotReplicatingError, Operations, Usage
from ebbtide.sources.tables import Table

# Committed transactions whose old rows InnoDB has yet to clean up. A server that keeps up stays below this.
_LONGEST_HISTORY = 1000


def _is_mariadb(session: Session) -> bool:
    return isinstance(session, Connection) and session.is_mariadb


class _ReportedLag(LagMeter):
    """The replica's own figure, for the slowest of its channels."""

    def seconds(self, replica: Session, primary: Session | None) -> float:
        assert isinstance(replica, Connection)
        if replica.is_mariadb:
            channels = replica.named_rows("SHOW ALL SLAVES STATUS")
        else:
            # MySQL 8.0.22 brought the new word, and 8.4 dropped the old.
            channels = replica.named_rows(
                f"SHOW {'REPLICA' if replica.version.number >= (8, 0, 22) else 'SLAVE'} STATUS"
            )
        if not channels:
            raise NotReplicatingError("is not a replica")
        return max(map(self._of_channel, channels))

    @staticmethod
    def _of_channel(status: dict[str, Any]) -> float:
        status = {name.replace("Slave", "Replica").replace("Master", "Source"): value for name, value in status.items()}
        if status.get("Replica_SQL_Running") != "Yes":
            raise NotReplicatingError("has stopped replaying")
        if status.get("Replica_IO_Running") != "Yes":
            raise NotReplicatingError("has stopped receiving")
        if status.get("Seconds_Behind_Source") is None:
            raise NotReplicatingError("does not know its lag")
        return float(status["Seconds_Behind_Source"])


class _MySQL(Operations):
    def prepare_probe(self, session: Session, seconds: int) -> None:
        limit = f"max_statement_time = {seconds}" if _is_mariadb(session) else f"max_execution_time = {seconds * 1000}"
        session.execute(f"SET SESSION {limit}")
        session.execute("SET SESSION TRANSACTION READ ONLY")

    def lag_meter(self) -> LagMeter:
        return _ReportedLag()

    def usage(self, session: Session, tables: list[Table]) -> Usage:
        if not _is_mariadb(session):
            # Otherwise the figures may be a day old.
            session.execute("SET SESSION information_schema_stats_expiry = 0")
        size = rows = 0
        for table in tables:
            for used, free, counted in session.rows(
                "SELECT data_length + index_length, data_free, table_rows FROM information_schema.tables "
                f"WHERE table_schema = {session.literal(table.schema)} AND table_name = {session.literal(table.name)}"
            ):
                size, rows = size + int(used or 0) + int(free or 0), rows + int(counted or 0)
        return Usage(size, rows)

    def space_advice(self, session: Session, tables: list[Table]) -> str:
        names = ", ".join(session.quote(*table.place) for table in tables)
        return (
            f"InnoDB reuses it. To shrink the files, by a rebuild that needs room for a copy: OPTIMIZE TABLE {names};"
        )

    def mark_deletes(self, session: Session) -> None:
        # Never sql_log_bin = 0, which would leave the rows on every replica and in point-in-time recovery.
        if _is_mariadb(session):
            session.execute("SET SESSION skip_replication = 1")
        elif session.value("SELECT @@binlog_rows_query_log_events") != "1":
            try:
                session.execute("SET SESSION binlog_rows_query_log_events = 1")
            except TransientError:
                raise
            except SourceError:
                raise RefusedError(
                    "`skip_cdc` needs each DELETE's text in the binary log; turn on binlog_rows_query_log_events, "
                    "or grant SESSION_VARIABLES_ADMIN."
                ) from None

    def rows_written_if_spare(self, session: Session) -> int | None:
        assert isinstance(session, Connection)
        # Under REPEATABLE READ the two would lock gaps. An account with a limit was given just what it needs.
        if (
            not (session.is_mariadb and session.reads_committed)
            or session.value("SELECT @@max_user_connections") != "0"
        ):
            return None
        names = "'handler_write', 'handler_update', 'innodb_history_list_length', 'slaves_connected'"
        found = session.rows(f"SHOW GLOBAL STATUS WHERE LOWER(variable_name) IN ({names})")
        status = {name.lower(): int(value) for name, value in found}
        if len(status) < 4 or status["innodb_history_list_length"] >= _LONGEST_HISTORY:
            return None
        # A replica replays on one thread, so one whose lag nobody watches would only fall behind.
        if status["slaves_connected"] and not session.settings.throttle.replicas:
            return None
        return status["handler_write"] + status["handler_update"]


OPERATIONS = _MySQL()
