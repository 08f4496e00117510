"""Data retention for PostgreSQL, MySQL/MariaDB and SQLite."""
