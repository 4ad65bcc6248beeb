"""What an operator asks of a running daemon: views, status, diagnosis and backups."""
