"""The certificate that clients and drivers are shown. The links have another, which is rotated."""

import socket
import ssl
from pathlib import Path

from brokerd.security import identity, tls
from brokerd.security.admin import write_private
from brokerd.settings import Settings

_PUBLIC_FILE = "server.crt"
_ANY_ADDRESS = ("0.0.0.0", "::")


class CertificateError(Exception):
    """The message says what is wrong, and what to do."""


class ServerCertificate:
    def __init__(self, settings: Settings, directory: Path) -> None:
        """Makes the daemon's own at the first start that needs it. Clients pin it, so it stays."""
        self._path, self._key = settings.tls_cert or directory / "server.pem", settings.tls_key
        if not (settings.tls_cert or self._path.exists()):
            info, secret = identity.generate(hosts=_hosts(settings))
            write_private(self._path, secret.decode() + identity.as_pem(info.certificate))
        self.der = self._load()[1]
        if missing := set(settings.tls_names or ()) - set(identity.hosts_of(self.der)):
            cure = (
                "Remove tls_names, or use a certificate that does."
                if settings.tls_cert
                else "Delete it to have a new one made, and give clients the new fingerprint."
            )
            raise CertificateError(
                f"{self._path} does not bear {', '.join(sorted(missing))}. {cure}"
            )
        if settings.tds and not settings.tls_cert:
            public, pem = directory / _PUBLIC_FILE, identity.as_pem(self.der)
            if not public.exists() or public.read_bytes() != pem.encode():
                public.write_text(pem)

    def new_context(self) -> ssl.SSLContext:
        return self._load()[0]

    def _load(self) -> tuple[ssl.SSLContext, bytes]:
        try:
            return tls.for_clients(self._path, self._key)
        except (OSError, ValueError) as error:
            raise CertificateError(
                f"Cannot serve TLS with {self._path}: {error}. It needs a PEM certificate, and its "
                "own key in the same file or in --tls-key."
            ) from None


def _hosts(settings: Settings) -> list[str]:
    listening = [one.host for one in (settings.listen, settings.tds) if one is not None]
    names = "localhost", "127.0.0.1", "::1", socket.gethostname().lower(), *listening
    wanted = dict.fromkeys((*names, *(settings.tls_names or ())))
    return [name for name in wanted if name and name.isascii() and name not in _ANY_ADDRESS]
