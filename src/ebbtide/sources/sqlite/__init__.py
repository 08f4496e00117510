from ebbtide.sources.sqlite.session import Connection

__all__ = ["Connection"]
