"""The forms that an archive can take."""

from ebbtide.archive.forms.base import Form
from ebbtide.errors import StoreError
from ebbtide.policy import Policy, Stream
from ebbtide.stores import Store

__all__ = ["Form", "open_form"]


def open_form(name: str, store: Store, policy: Policy, stream: Stream) -> Form:
    if name == "parquet":
        from ebbtide.archive.forms.parquet import Parquet

        return Parquet(store)
    raise StoreError(f"This version of Ebbtide does not know the archive form {name!r}; upgrade Ebbtide.")
