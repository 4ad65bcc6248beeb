"""Dialogs and their groups: sending, receiving, ending, and what a failure does."""
