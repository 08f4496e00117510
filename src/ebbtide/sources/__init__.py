"""Databases. Only this package knows a dialect."""

from importlib import import_module

from ebbtide.policy import Address, SourceSettings
from ebbtide.sources.base import Session

__all__ = ["Session", "connect"]


def connect(address: Address, settings: SourceSettings, writable: bool = False) -> Session:
    """Open a connection, importing only the driver that it needs."""
    session: Session = import_module(f"{__name__}.{address.kind}").Connection(address, settings, writable)
    return session
