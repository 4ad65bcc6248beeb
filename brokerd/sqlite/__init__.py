"""What the store and the table files both need of SQLite and of the disk beneath it."""
