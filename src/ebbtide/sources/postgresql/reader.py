"""The fast way out of PostgreSQL: binary COPY straight into Arrow, on a connection of its own."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import adbc_driver_manager as adbc
import adbc_driver_postgresql
import pyarrow as pa

from ebbtide.sources.postgresql.errors import translate

_BATCH_BYTES = 4 << 20


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except adbc.Error as error:
        text = str(error)
        raise translate(error.sqlstate, text.partition("ERROR:")[2] or text.rpartition("[libpq]")[2]) from None


class Reader:
    def __init__(self, conninfo: str, settings: str) -> None:
        with _translated():
            self._database = adbc_driver_postgresql.connect(conninfo)
            self._connection = adbc.AdbcConnection(self._database)
            with adbc.AdbcStatement(self._connection) as statement:
                statement.set_sql_query(settings)
                statement.execute_update()

    def close(self) -> None:
        with suppress(adbc.Error, RuntimeError):
            self._connection.close()
            self._database.close()

    def batches(self, sql: str) -> Iterator[pa.RecordBatch]:
        """After an early exit or an error, close the reader: the rest of the answer may still be on its way."""
        with _translated(), adbc.AdbcStatement(self._connection) as statement:
            statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)})
            statement.set_sql_query(sql)
            # This wrapper raises the driver's error, with its SQLSTATE, where Arrow's own reader loses it.
            from adbc_driver_manager._reader import AdbcRecordBatchReader

            handle, _ = statement.execute_query()
            with AdbcRecordBatchReader._import_from_c(handle.address) as batches:
                yield from batches
