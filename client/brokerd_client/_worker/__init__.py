"""What a Worker runs: consumers, on threads or as tasks."""
