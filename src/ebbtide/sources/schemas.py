"""PostgreSQL's schemas and MySQL's databases, as the shards of a fleet."""

from collections.abc import Mapping

from ebbtide.errors import SourceError, TransientError
from ebbtide.sources.base import Session

_LISTS = {
    "postgresql": "SELECT nspname::text FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'",
    "mysql": "SELECT schema_name FROM information_schema.schemata "
    "WHERE schema_name NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')",
}


def listed(session: Session) -> list[str]:
    return sorted(name for (name,) in session.rows(_LISTS[session.dialect]))


def serials(session: Session) -> dict[str, str]:
    """For each schema, CLUSTER.DATABASE/SCHEMA in numbers that a standby shares and a dump loses. MySQL has none."""
    may_ask = "SELECT has_function_privilege('pg_catalog.pg_control_system()', 'EXECUTE')"
    if session.dialect != "postgresql" or not session.value(may_ask):
        return {}
    found = session.rows(
        "SELECT nspname::text, format('%s.%s/%s', system_identifier, d.oid, n.oid) "
        "FROM pg_namespace n, pg_database d, pg_catalog.pg_control_system() WHERE datname = current_database()"
    )
    return dict(found)


def remade(before: Mapping[str, str], now: Mapping[str, str]) -> set[str]:
    """The schemas that were dropped and made again in one database. If all of several were, that was a restore."""
    compared = {name for name in before.keys() & now.keys() if before[name].split("/")[0] == now[name].split("/")[0]}
    changed = {name for name in compared if before[name] != now[name]}
    return set() if changed == compared and len(changed) > 1 else changed


def is_hidden(session: Session, schema: str) -> bool:
    """Whether a schema that is not listed may exist all the same: MySQL lists only those that the account may use."""
    if session.dialect != "mysql":
        return False
    from ebbtide.sources.mysql.errors import DeniedError

    try:
        enter(session, schema)
    except TransientError:
        raise
    except SourceError as error:
        return isinstance(error, DeniedError)
    return True


def enter(session: Session, schema: str) -> None:
    """From here on, a table's bare name means the one in this schema."""
    if session.dialect == "mysql":
        session.execute(f"USE {session.quote(schema)}")
        return
    # The rest of the path stays, for the functions and operators that filters and triggers use.
    path = f"concat_ws(',', {session.literal(session.quote(schema))}, nullif(current_setting('search_path'), ''))"
    session.execute(f"SELECT set_config('search_path', {path}, false)")
    if session.usual_schema() != schema:
        raise SourceError(f"There is no schema {schema} that this role may use; check the URL, and grant USAGE on it.")
