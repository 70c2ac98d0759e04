"""Alembic runs this file, inside the transaction that `history.database` has opened."""

from alembic import context

context.configure(context.config.attributes["connection"], version_table="ubench_version")
context.run_migrations()
