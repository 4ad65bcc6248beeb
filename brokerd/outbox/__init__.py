"""Relays an outbox table in an application's SQL database. docs/outbox.md is the manual."""
