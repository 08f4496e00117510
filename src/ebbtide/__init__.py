"""Data retention for PostgreSQL, MySQL/MariaDB and SQLite."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ebbtide.errors import DamageError, EbbtideError, Exit, LockedError, PolicyError

if TYPE_CHECKING:
    from ebbtide.api import Ebbtide
    from ebbtide.lifecycle.results import Problem, Result
    from ebbtide.policy import Policy, load_policy

__version__ = "0.4.0"
__all__ = [
    "DamageError",
    "Ebbtide",
    "EbbtideError",
    "Exit",
    "LockedError",
    "Policy",
    "PolicyError",
    "Problem",
    "Result",
    "load_policy",
]

# Imported on first use, so that `ebbtide --help` loads no database driver and no Arrow.
_HOMES = {
    "Ebbtide": "api",
    "Policy": "policy",
    "load_policy": "policy",
    "Problem": "lifecycle.results",
    "Result": "lifecycle.results",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
