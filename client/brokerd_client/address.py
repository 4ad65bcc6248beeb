"""Finding the daemon: from a URL, the environment, or the data directory."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from brokerd_protocol import DEFAULT_PORT
from brokerd_protocol.errors import ConnectionLost, InvalidArgument
from brokerd_protocol.text import unicode_encoding

URL_FILE = "admin.url"

_FORM = "It should look like brokerd://USER:SECRET@HOST:PORT/DATABASE."
_HOSTS = re.compile(r"(?P<start>\w+://(?:[^/?#]*@)?)(?P<hosts>[^/?#@]*)")


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    user: str
    secret: str = field(repr=False)
    database: str
    is_tls: bool = False
    fingerprint: str | None = None
    ca: str | None = None
    others: tuple[tuple[str, int], ...] = ()  # the hosts and ports of a cluster's other nodes

    def __str__(self) -> str:
        places = (self.host, self.port), *self.others
        return ",".join(
            f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in places
        )

    def apart(self) -> list["Address"]:
        """An address for each host."""
        places = dict.fromkeys(((self.host, self.port), *self.others))
        return [replace(self, host=host, port=port, others=()) for host, port in places]


def default_data_directory() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "brokerd"


def locate(url: str | None) -> Address:
    return parse(find_url(url))


def find_url(url: str | None) -> str:
    return url or os.environ.get("BROKERD_URL") or read_url_file(os.environ.get("BROKERD_DATA"))


def parse(url: str) -> Address:
    """Errors never quote the URL, which holds a secret."""
    if not isinstance(url, str):
        raise InvalidArgument(f"The URL must be a string, not {type(url).__name__}.")
    try:
        listed = _HOSTS.match(url := url.strip())
        first, *rest = listed["hosts"].split(",") if listed else [""]
        parts = urlsplit(f"{listed['start']}{first}{url[listed.end() :]}" if listed else url)
        port, others = parts.port, tuple(map(_place, rest))
    except ValueError:
        raise InvalidArgument(f"The URL has a bad host or port. {_FORM}") from None
    if parts.scheme not in ("brokerd", "brokerds") or not parts.hostname:
        raise InvalidArgument(f"The URL has no brokerd:// or no host. {_FORM}")
    options = dict(parse_qsl(parts.query, keep_blank_values=True))
    is_tls, fingerprint = parts.scheme == "brokerds", options.pop("fingerprint", None)
    ca = options.pop("ca", None)
    if options or parts.fragment or (parts.query and not is_tls) or (ca and fingerprint):
        raise InvalidArgument(
            f"The URL takes no options, except brokerds:// with ?fingerprint= or ?ca=. {_FORM}"
        )
    if fingerprint is not None:
        fingerprint = fingerprint.replace(":", "").lower()
        if not re.fullmatch("[0-9a-f]{64}", fingerprint):
            raise InvalidArgument("The URL's fingerprint must be a SHA-256: 64 hex digits.")
    return Address(
        parts.hostname,
        DEFAULT_PORT if port is None else port,
        unquote(parts.username or ""),
        unquote(parts.password or ""),
        unquote(parts.path.strip("/")) or "master",
        is_tls,
        fingerprint,
        ca,
        others,
    )


def _place(text: str) -> tuple[str, int]:
    parts = urlsplit(f"//{text.strip()}")
    if not parts.hostname:
        raise ValueError(text)
    return parts.hostname, DEFAULT_PORT if parts.port is None else parts.port


def format_url(
    place: str, user: str, secret: str, database: str, fingerprint: str | None = None
) -> str:
    user, secret, database = (quote(part, safe="") for part in (user, secret, database))
    url = f"://{user}:{secret}@{place}/{database}"
    return f"brokerds{url}?fingerprint={fingerprint}" if fingerprint else f"brokerd{url}"


def read_url_file(directory: Path | str | None) -> str:
    path = Path(directory or default_data_directory()).expanduser() / URL_FILE
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ConnectionLost(
            f"Cannot read {path}: {error.strerror}. Start the daemon with `brokerd serve`, or set "
            "BROKERD_URL or BROKERD_DATA."
        ) from None
    if not content.strip():
        raise ConnectionLost(f"{path} is empty. Restart the daemon, which writes it.")
    return content.decode(unicode_encoding(content), "replace")
