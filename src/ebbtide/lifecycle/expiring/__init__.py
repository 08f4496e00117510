"""Expiry: destroying the archives whose `keep` has run out."""

from ebbtide.lifecycle.expiring.choosing import Scope
from ebbtide.lifecycle.expiring.command import StreamExpiry, expire, expire_stream, plan_expiry, report_starved

__all__ = ["Scope", "StreamExpiry", "expire", "expire_stream", "plan_expiry", "report_starved"]
