"""brokerd's wire protocol: bytes to typed values and back, with no I/O. See SPEC.md."""

VERSION = 1
#: What a client may ask for in `hello`, beyond its version.
FEATURES: tuple[str, ...] = ("places", "traces", "retries")
DEFAULT_PORT = 4021
