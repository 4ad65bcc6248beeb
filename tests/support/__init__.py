"""What the tests share: short calls, bare clients and peers, a proxy and the audit of a store."""
