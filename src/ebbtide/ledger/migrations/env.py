"""Alembic's entry point: migrate on the connection that the ledger hands over."""

from alembic import context

from ebbtide.ledger.database import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
