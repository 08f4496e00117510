from ebbtide.sources.postgresql.session import Connection

__all__ = ["Connection"]
