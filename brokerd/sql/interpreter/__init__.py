"""Runs statements and modules, and resolves the names in them."""
