"""The policy file: its models, loading, durations and periods. Nothing here touches a database or a store."""

from ebbtide.policy.addresses import Address
from ebbtide.policy.durations import Duration
from ebbtide.policy.loading import load_policy
from ebbtide.policy.periods import Calendar
from ebbtide.policy.policy import Policy
from ebbtide.policy.settings import SourceSettings, StoreSettings, Throttle
from ebbtide.policy.streams import ArchiveTable, Child, Keep, Stream, TimeColumn
from ebbtide.policy.windows import Window

__all__ = [
    "Address",
    "ArchiveTable",
    "Calendar",
    "Child",
    "Duration",
    "Keep",
    "Policy",
    "SourceSettings",
    "StoreSettings",
    "Stream",
    "Throttle",
    "TimeColumn",
    "Window",
    "load_policy",
]
