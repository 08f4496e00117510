from ebbtide.sources.mysql.session import Connection

__all__ = ["Connection"]
