"""Sockets, connections, and requests that survive a broken connection."""
