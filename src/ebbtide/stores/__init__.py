"""Places that keep bytes: a folder or an S3 bucket, behind one contract."""

from ebbtide.stores.base import Store
from ebbtide.stores.opening import open_store

__all__ = ["Store", "open_store"]
