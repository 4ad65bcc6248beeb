"""Failover: nodes that act as one daemon, through a log in PostgreSQL."""
