"""Commit and rollback, alone or together with a SQL database."""
