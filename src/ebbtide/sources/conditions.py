"""The conditions that a policy writes in SQL."""

import re

from ebbtide.sources.base import Session

_SQLITE_TOKEN = re.compile(r"""'[^']*'|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?(?:\*/|$)|"((?:[^"]|"")*)\"""", re.DOTALL)


def with_strict_names(session: Session, condition: str) -> str:
    """The same condition, in a form that fails if it names a column that does not exist.

    SQLite takes an unknown name in double quotes for a string, so `"stauts" <> 'open'` would hold for every row.
    """
    if session.dialect != "sqlite":
        return condition

    def in_backticks(token: re.Match[str]) -> str:
        return token[0] if token[1] is None else "`" + token[1].replace('""', '"').replace("`", "``") + "`"

    return _SQLITE_TOKEN.sub(in_backticks, condition)
