"""The calls of the public classes, each written once for both clients."""
