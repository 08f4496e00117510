"""DuckDB, shut off from everything but the archives' own folders, and its errors in words that quote no row."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, TypeVar

import duckdb
import pyarrow as pa

from ebbtide.errors import EbbtideError, PolicyError
from ebbtide.interrupting import each_interruptibly, interruptibly
from ebbtide.query.spill import Feed, Spill
from ebbtide.sources.tables import RESERVED

T = TypeVar("T")

_MOST_THREADS = 8
_MEGABYTES_A_THREAD = 128
_BATCH_ROWS = 4096
# Arrow would get these as other values, or as DuckDB's own bytes.
_NOT_IN_ARROW = ("TIME WITH TIME ZONE", "BIT", "UHUGEINT", "VARIANT")
# Ctrl-C just as DuckDB calls a feed, before that can note it.
_INTERRUPTED = re.compile(rf"[\w ]+ Error: [\w ]+ registered as '{RESERVED}\d+' failed: .*KeyboardInterrupt", re.DOTALL)
_TYPES = {
    "bool": "BOOLEAN",
    "int8": "TINYINT",
    "int16": "SMALLINT",
    "int32": "INTEGER",
    "int64": "BIGINT",
    "float32": "FLOAT",
    "float64": "DOUBLE",
    "string": "VARCHAR",
    "binary": "BLOB",
}


class Engine:
    """One connection. `lock` it before it runs anything that a user wrote."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, scratch: tempfile.TemporaryDirectory[str] | None) -> None:
        self._connection = connection
        self._scratch = scratch
        self._feeds: list[Feed] = []

    @classmethod
    def start(cls, zone: str, folders: Sequence[str] = (), memory: str | None = None) -> Self:
        if memory and not re.fullmatch(r"[1-9]\d{0,5} ?[MG]i?B", memory, re.IGNORECASE):
            raise PolicyError(f"{memory!r} is not an amount of memory; write it as 512MB or 4GB.")
        scratch, threads = tempfile.TemporaryDirectory(prefix="ebbtide-"), min(os.cpu_count() or 1, _MOST_THREADS)
        switched_off = ("autoinstall_known_extensions", "autoload_known_extensions", "allow_persistent_secrets")
        config: dict[str, Any] = dict.fromkeys(switched_off, False) | {
            "threads": threads,
            "memory_limit": memory or f"{max(threads, 2) * _MEGABYTES_A_THREAD}MB",
            "temp_directory": scratch.name,
        }
        engine = cls(duckdb.connect(config=config), scratch)
        engine.run(
            f"SET GLOBAL TimeZone = {literal(zone)}; SET GLOBAL python_enable_replacements = false;"
            f"SET enable_external_file_cache = false; SET allowed_directories = {literals(folders)};"
            "SET enable_external_access = false; SET enable_progress_bar = false"
        )
        return engine

    def branch(self) -> "Engine":
        """Another connection, with views of its own, at a small part of the cost."""
        return Engine(self._connection.cursor(), None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()
        if self._scratch:
            self._scratch.cleanup()

    def lock(self) -> None:
        self.run("SET lock_configuration = true")

    def run(self, sql: str) -> None:
        self._call(lambda: self._connection.execute(sql))

    def value(self, sql: str) -> Any:
        return self._call(lambda: self._connection.execute(sql).fetchall()[0][0])

    def feed(self, feed: Feed) -> str:
        """Gives the name under which SQL finds it."""
        self._feeds.append(feed)
        name = f"{RESERVED}{len(self._feeds)}"
        self._call(lambda: self._connection.register(name, feed))
        return name

    @property
    def feed_count(self) -> int:
        return len(self._feeds)

    def drop_feeds(self, first: int) -> int:
        """Free the rows of those made since `feed_count` was `first`. Gives the count now."""
        for feed in self._feeds[first:]:
            feed.drop()
        return len(self._feeds)

    def batches(self, sql: str) -> Iterator[pa.RecordBatch]:
        connection = self._connection
        with self._translated():
            yield from each_interruptibly(
                lambda: connection.sql(sql).to_arrow_reader(_BATCH_ROWS), connection.interrupt
            )

    def collect(self, sql: str) -> Spill:
        return self._call(lambda: self._collect(sql))

    def _collect(self, sql: str) -> Spill:
        rows = self._connection.sql(sql)
        names, as_text = distinct(rows.columns), [str(kind) in _NOT_IN_ARROW for kind in rows.types]
        if any(as_text):
            rows = rows.project(", ".join(f"#{n}{'::VARCHAR' * text}" for n, text in enumerate(as_text, 1)))
        reader = rows.to_arrow_reader(_BATCH_ROWS)
        spill = Spill(pa.schema(zip(names, reader.schema.types, strict=True)))
        for batch in reader:
            spill.add(batch.rename_columns(names))
        return spill

    def _call(self, call: Callable[[], T]) -> T:
        with self._translated():
            return interruptibly(call, self._connection.interrupt)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if failure := next((failure for feed in self._feeds for failure in feed.failures), None):
                raise failure from None
            if _INTERRUPTED.match(str(error)):
                raise KeyboardInterrupt from None
            if getattr(error, "errno", None):
                raise EbbtideError(
                    f"Cannot keep rows in {tempfile.gettempdir()} ({os.strerror(error.errno)}); "  # type: ignore[union-attr,arg-type]
                    "free some space, or set TMPDIR to another folder."
                ) from None
            raise _explained(str(error)) from None


class ExecutionError(EbbtideError):
    """DuckDB failed for a reason that is not in the SQL, such as a file that went away."""

    cause = "query"


class OutOfMemoryError(EbbtideError):
    cause = "memory"


def _explained(message: str) -> EbbtideError:
    kind = match[0] if (match := re.match(r"[A-Za-z ]{2,30} Error(?=:)", message)) else "an error"
    if kind in ("Parser Error", "Binder Error", "Catalog Error", "Syntax Error"):
        return rejected(message.partition(": ")[2])
    if kind in ("Conversion Error", "Invalid Input Error", "Out of Range Error"):
        return PolicyError(
            f"The query stopped at a value that it cannot handle ({kind}; the details could quote a row); "
            "check its literals, and wrap casts and parsing in TRY(...)."
        )
    if kind == "Not implemented Error":
        what = "a time zone" if "TimeZone" in message else "some use of a function, type or unit"
        return PolicyError(f"DuckDB does not know {what} in this query; check its spelling, or write it another way.")
    if kind == "Out of Memory Error":
        return OutOfMemoryError("The query needs more memory or space; raise --memory, or free some in TMPDIR.")
    return ExecutionError(f"DuckDB reported {kind}; check the free space in TMPDIR and run the query again.")


def rejected(message: str) -> PolicyError:
    reason = " ".join(message.partition("\n\nLINE")[0].split())[:400].rstrip(".!")
    return PolicyError(f"DuckDB cannot run this SQL ({reason}); correct it.")


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "('" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "')"


def literals(texts: Iterable[str]) -> str:
    return "[" + ",".join("'" + text.replace("'", "''") + "'" for text in texts) + "]"


def sql_type(kind: str) -> str:
    return f"U{_TYPES[kind[1:]]}" if kind.startswith("uint") else _TYPES.get(kind, kind.upper())


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with a number after each that an earlier one has, letter case aside."""
    taken: dict[str, str] = {}
    for name in names:
        chosen, number = name, 0
        while chosen.lower() in taken:
            number += 1
            chosen = f"{name}_{number}"
        taken[chosen.lower()] = chosen
    return list(taken.values())
