"""`make fairness`: whether one client can stall the daemon, or exhaust it."""
