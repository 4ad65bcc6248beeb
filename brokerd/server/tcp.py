"""What the kernel knows of a TCP connection."""

import asyncio
import math
import socket
import struct

#: Linux's `struct tcp_info` as far as `tcpi_last_ack_recv`, which is in milliseconds.
_LAST_ACK_RECV = struct.Struct("56xI")
_LONGEST_INTERVAL = 32767  # seconds, which is as much as Linux takes


def seconds_since_acknowledgement(transport: asyncio.BaseTransport) -> float:
    """Infinite where the system does not say."""
    try:
        connected = transport.get_extra_info("socket")
        info = connected.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_ACK_RECV.size)
        return float(_LAST_ACK_RECV.unpack(info)[0] / 1000)
    except (AttributeError, OSError, struct.error):
        return math.inf


def keep_alive(connected: socket.socket, timeout: float) -> None:
    """Have the kernel close the connection about `timeout` seconds after its far machine goes."""
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    interval = min(max(round(timeout / 4), 1), _LONGEST_INTERVAL)
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, interval)
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, interval)
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3)
