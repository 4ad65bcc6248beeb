"""TLS in memory, so that the socket can still be written by one thread and read by another."""

import hashlib
import socket
import ssl

from brokerd_client.address import Address
from brokerd_protocol.errors import InvalidArgument, LoginFailed

_READ_SIZE = 64 * 1024
# OpenSSL's X509_V_ERR_* codes.
_OUT_OF_DATE = (9, 10)
_UNKNOWN_ISSUER = (2, 18, 19, 20, 21)
_OTHER_NAME = (62, 64)


class Cipher:
    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.session = context.wrap_bio(self.incoming, self.outgoing, server_hostname=host)

    def encrypt(self, data: bytes) -> bytes:
        self.session.write(data)
        return self.outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        self.incoming.write(data)
        parts = []
        try:
            while part := self.session.read(_READ_SIZE):
                parts.append(part)
        except ssl.SSLWantReadError:
            pass
        return b"".join(parts)


def handshake(connected: socket.socket, target: Address) -> Cipher:
    """Raises, and closes the socket, before the secret could reach the wrong server."""
    try:
        cipher = Cipher(_context(target), target.host)
        while not _advance(cipher, connected, target):
            if not (data := connected.recv(_READ_SIZE)):
                raise ConnectionResetError("it hung up during the TLS handshake")
            cipher.incoming.write(data)
        shown = hashlib.sha256(cipher.session.getpeercert(True) or b"").hexdigest()
        if target.fingerprint not in (None, shown):
            raise LoginFailed(
                f"The server at {target} does not have the certificate that the URL's fingerprint "
                "names. Ask its operator for the present URL."
            )
    except BaseException:
        connected.close()
        raise
    return cipher


def _advance(cipher: Cipher, connected: socket.socket, target: Address) -> bool:
    try:
        cipher.session.do_handshake()
    except ssl.SSLWantReadError:
        return False
    except ssl.SSLCertVerificationError as error:
        why, cure = error.verify_message.rstrip("."), _cure(error.verify_code, target)
        raise LoginFailed(f"The server's certificate is not trusted: {why}. {cure}.") from None
    finally:
        connected.sendall(cipher.outgoing.read())
    return True


def _cure(code: int, target: Address) -> str:
    if code in _OTHER_NAME:
        return "Use a host name that it has"
    if code in _OUT_OF_DATE:
        return "Check this machine's clock, or have the certificate or its authority's renewed"
    if code not in _UNKNOWN_ISSUER:
        return "Have the certificate or its authority's issued anew, or pin it with ?fingerprint="
    if target.ca:
        return (
            f"No authority in {target.ca} signed it. Name the right file, or add the missing "
            "intermediate certificate to the daemon's tls_cert"
        )
    return "Add ?fingerprint= or ?ca="


def _context(target: Address) -> ssl.SSLContext:
    if target.fingerprint is None and not target.ca:
        return ssl.create_default_context()
    # From Python 3.13 the default context has VERIFY_X509_STRICT, which refuses an authority made
    # by a plain `openssl req -x509`, for its lack of a key usage.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if target.fingerprint is not None:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the file may hold an intermediate
    try:
        context.load_verify_locations(target.ca)
    except (OSError, ValueError) as error:
        raise InvalidArgument(f"The URL's ca file cannot be used: {error}.") from None
    return context
