"""The certificate that clients and drivers are shown. The links have another, which is rotated."""

import socket
import ssl
from collections.abc import Sequence
from pathlib import Path

from brokerd.security import identity, tls
from brokerd.security.admin import write_private
from brokerd.settings import Settings

OWN_FILE = "server.pem"

_PUBLIC_FILE = "server.crt"
_OTHER = "Remove tls_names, or use a certificate that does."
_RENEW = "Delete it to have a new one made, and give clients the new fingerprint."
_RENEW_SHARED = "Have a new one made with `brokerd cluster rotate --certificate --tls-names`."
_ANY_ADDRESS = ("0.0.0.0", "::")


class CertificateError(Exception):
    """The message says what is wrong, and what to do."""


class ServerCertificate:
    def __init__(self, settings: Settings, directory: Path) -> None:
        """Makes the daemon's own at the first start that needs it. Clients pin it, so it stays."""
        self._path, self._key = settings.tls_cert or directory / OWN_FILE, settings.tls_key
        if not (settings.tls_cert or self._path.exists()):
            listening = [one.host for one in (settings.listen, settings.tds) if one is not None]
            write_private(self._path, generate([*listening, *(settings.tls_names or ())]))
        self.der = self._load()[1]
        cure = _RENEW_SHARED if settings.cluster else _RENEW
        _require_names(
            self._path, self.der, settings.tls_names or (), _OTHER if settings.tls_cert else cure
        )
        if not settings.tls_cert:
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


def generate(hosts: Sequence[str]) -> str:
    """A key and its certificate, as PEM. It also bears the names of this machine."""
    wanted = dict.fromkeys(("localhost", "127.0.0.1", "::1", socket.gethostname().lower(), *hosts))
    names = [name for name in wanted if name and name.isascii() and name not in _ANY_ADDRESS]
    info, secret = identity.generate(hosts=names)
    return secret.decode() + identity.as_pem(info.certificate)


def names_in(pem: str) -> list[str]:
    start = pem.index(ssl.PEM_HEADER)
    return list(identity.hosts_of(ssl.PEM_cert_to_DER_cert(pem[start:])))


def make_own(directory: Path, hosts: Sequence[str]) -> None:
    """For a new cluster, whose nodes must all show the same one."""
    if not (path := directory / OWN_FILE).exists():
        write_private(path, generate(hosts))
    _require_names(path, tls.for_clients(path, None)[1], hosts, _RENEW)


def _require_names(path: Path, der: bytes, names: Sequence[str], cure: str) -> None:
    if missing := set(names) - set(identity.hosts_of(der)):
        raise CertificateError(f"{path} does not bear {', '.join(sorted(missing))}. {cure}")
