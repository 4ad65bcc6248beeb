"""The HTTP API, for programs that have no client library."""
