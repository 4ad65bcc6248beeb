"""Finding messages wherever they are, and repairing those that were found."""
