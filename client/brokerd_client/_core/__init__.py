"""The objects behind the public classes: a transaction's state, and calls outside one."""
