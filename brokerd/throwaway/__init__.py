"""A daemon in a child process and a network for it, for the demo, benchmarks and tests."""
