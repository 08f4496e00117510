"""SQLite has a size, but neither replicas nor a change feed."""

from ebbtide.errors import PolicyError
from ebbtide.sources.base import Session
from ebbtide.sources.operations import LagMeter, Operations, Usage
from ebbtide.sources.tables import Table


class _SQLite(Operations):
    def prepare_probe(self, session: Session, seconds: int) -> None:
        """A reading connection is read-only already, and has no server to end its statements."""

    def lag_meter(self) -> LagMeter:
        raise PolicyError("A SQLite source has no replicas; remove `replicas` from its throttle.")

    def usage(self, session: Session, tables: list[Table]) -> Usage:
        size, free = session.rows(
            "SELECT page_size * page_count, page_size * freelist_count "
            "FROM pragma_page_size, pragma_page_count, pragma_freelist_count"
        )[0]
        return Usage(size, free_bytes=free)

    def space_advice(self, session: Session, tables: list[Table]) -> str:
        return "SQLite reuses it. To shrink the file, while writers wait: VACUUM;"

    def mark_deletes(self, session: Session) -> None:
        raise PolicyError("A SQLite source has no change feed; remove `skip_cdc` from it.")


OPERATIONS = _SQLite()
