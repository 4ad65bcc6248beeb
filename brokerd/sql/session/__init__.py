"""The state of a session and of its transaction, and what all sessions share."""
