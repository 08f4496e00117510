"""`init`: look at a database, and draft a policy in which every stream is commented out."""

from ebbtide.lifecycle.drafting.draft import Draft, init

__all__ = ["Draft", "init"]
