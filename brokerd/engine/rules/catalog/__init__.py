"""Defining objects: databases, services, contracts, routes, users and grants."""
