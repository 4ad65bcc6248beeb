"""The listener for SQL Server's drivers, which speak TDS."""
