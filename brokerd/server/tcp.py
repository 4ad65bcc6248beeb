"""What the kernel knows of a TCP connection."""

import asyncio
import math
import socket
import struct

#: Linux's `struct tcp_info` as far as `tcpi_last_ack_recv`, which is in milliseconds.
_LAST_ACK_RECV = struct.Struct("56xI")


def seconds_since_acknowledgement(transport: asyncio.BaseTransport) -> float:
    """Infinite where the system does not say."""
    try:
        connected = transport.get_extra_info("socket")
        info = connected.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_ACK_RECV.size)
        return float(_LAST_ACK_RECV.unpack(info)[0] / 1000)
    except (AttributeError, OSError, struct.error):
        return math.inf
