"""The outbox table in an application's SQL database: its SQL, its rows, and the libraries."""
