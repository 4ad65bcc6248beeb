"""One commit with the user's SQL database. docs/sharing.md describes the protocol."""
