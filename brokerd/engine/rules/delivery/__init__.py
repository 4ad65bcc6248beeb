"""A committed message's way from its sender to a queue, or to the dead letters."""
