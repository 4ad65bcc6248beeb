"""T-SQL: parsed in `syntax`, typed in `compile`, and run by `interpreter` and `statements`."""
