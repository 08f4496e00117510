"""`restore`: put archived rows back online. It never overwrites.

Each chunk is verified, cut to the selection, fitted to today's tables, screened against what they hold, and inserted.
"""

from ebbtide.lifecycle.restoring.restoration import Options, restore
from ebbtide.lifecycle.restoring.selection import Selection
from ebbtide.lifecycle.restoring.tally import MOST_LISTED, StreamRestore

__all__ = ["MOST_LISTED", "Options", "Selection", "StreamRestore", "restore"]
