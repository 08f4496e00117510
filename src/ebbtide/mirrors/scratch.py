"""A private DuckDB of bounded memory, which holds keys, times and digests, and reaches no file but its own."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import duckdb
import pyarrow as pa

from ebbtide.errors import EbbtideError, PolicyError
from ebbtide.interrupting import each_interruptibly, interruptibly
from ebbtide.sources.arrays import flat

_MOST_THREADS = 4
_MEGABYTES_A_THREAD = 96
_BATCH_ROWS = 20_000


class _Stream:
    """Given a table itself, DuckDB would import Arrow's dataset module, which takes longer than most jobs."""

    def __init__(self, rows: pa.Table) -> None:
        self._rows = rows

    def __arrow_c_schema__(self) -> object:
        return self._rows.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._rows.__arrow_c_stream__()


class Scratch:
    """Safe to share between threads."""

    def __init__(self, zone: str) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="ebbtide-")
        threads = min(os.cpu_count() or 1, _MOST_THREADS)
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "threads": threads,
            "memory_limit": f"{max(threads, 2) * _MEGABYTES_A_THREAD}MB",
            "temp_directory": self._folder.name,
        }
        self._connection = duckdb.connect(config=config)
        self._turn = threading.Lock()
        quoted = zone.replace("'", "''")
        self.run(
            f"SET GLOBAL TimeZone = '{quoted}'; SET GLOBAL python_enable_replacements = false;"
            "SET enable_external_access = false; SET lock_configuration = true"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self._folder.cleanup()

    @contextmanager
    def _cursor(self, given: pa.Table | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
        with self._turn:
            cursor = self._connection.cursor()
        try:
            with cursor:
                if given is not None:
                    cursor.register("given", _Stream(given))
                yield cursor
        except (duckdb.OutOfMemoryException, duckdb.IOException):
            raise EbbtideError(
                f"The comparison ran out of room in {tempfile.gettempdir()}; free some, set TMPDIR to another folder, "
                "or compare fewer days at a time."
            ) from None

    def run(self, sql: str, given: pa.Table | None = None) -> list[tuple[Any, ...]]:
        """The SQL finds these rows under the name `given`."""
        with self._cursor(given) as cursor:
            return interruptibly(lambda: cursor.execute(sql).fetchall(), cursor.interrupt)

    def batches(self, sql: str) -> Iterator[pa.Table]:
        with self._cursor() as cursor:
            for batch in each_interruptibly(lambda: cursor.sql(sql).to_arrow_reader(_BATCH_ROWS), cursor.interrupt):
                yield pa.Table.from_batches([batch])

    def test(self, condition: str, rows: pa.Table, table: str) -> pa.Array:
        """Which rows meet a user's condition."""
        try:
            with self._cursor(rows) as cursor:
                answer = cursor.table("given").select(duckdb.SQLExpression(condition).cast("BOOLEAN"))
                passed = flat(interruptibly(answer.to_arrow_table, cursor.interrupt).column(0)).fill_null(False)
        except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException) as error:
            reason = " ".join(str(error).partition("\n\nLINE")[0].partition("Candidate")[0].split())[:300].rstrip(".!")
            raise PolicyError(f"The filter on {table} does not work ({reason}); write it in DuckDB's SQL.") from None
        except duckdb.Error:
            raise PolicyError(
                f"The filter on {table} stopped at a value that it cannot handle; check its literals, and wrap casts "
                "in TRY(...)."
            ) from None
        if len(passed) != len(rows):
            raise PolicyError(f"The filter on {table} must be a condition on one row; rewrite it.")
        return passed
