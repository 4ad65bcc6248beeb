"""The daemon's settings. Each is a flag of `serve`, a BROKERD_* variable and a key in its file."""

import dataclasses
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, NamedTuple

from brokerd_client.address import default_data_directory
from brokerd_protocol import DEFAULT_PORT
from brokerd_protocol.text import unicode_encoding

_SIZES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_SIZES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "k": 2**10, "m": 2**20, "g": 2**30}
_TIMES = {"": 1, "s": 1, "ms": 0.001, "m": 60, "min": 60, "h": 3600, "d": 86400}

DEFAULT_HTTP = "127.0.0.1:4023"


class SettingError(ValueError):
    pass


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Program(NamedTuple):
    """A command that queues may name as their activation."""

    command: tuple[str, ...]
    directory: Path
    environment: tuple[tuple[str, str], ...] = ()
    idle_time: float = 30
    start_time: float = 60


class Outbox(NamedTuple):
    """An outbox table whose relay the daemon runs."""

    user: str
    postgres: str | None = None
    sqlite: Path | None = None
    database: str = "master"
    poll: float = 0.02


def _quantity(value: object, units: Mapping[str, float], example: str) -> float:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([a-z]*)", str(value).strip().lower())
    if match is None or match[2] not in units:
        raise SettingError(f"{value!r} is not {example}")
    return float(match[1]) * float(units[match[2]])


def size(value: object) -> int:
    return int(_quantity(value, _SIZES, "a size such as 65536, 512KiB or 64MiB"))


def seconds(value: object) -> float:
    return _quantity(value, _TIMES, "a time such as 30, 90s, 15m, 12h or 14d")


def count(value: object) -> int:
    return int(_quantity(value, {"": 1}, "a whole number"))


def address(value: object) -> Address:
    match = re.fullmatch(r"\[?([\w.:%-]+?)\]?:(\d{1,5})", str(value).strip())
    if match is None or int(match[2]) > 65535:
        raise SettingError(f"{value!r} is not HOST:PORT, such as 127.0.0.1:{DEFAULT_PORT}")
    return Address(match[1], int(match[2]))


def http_address(value: object) -> Address | str:
    word = "off" if value is False else str(value).strip().lower()
    try:
        return word if word in ("auto", "off") else address(value)
    except SettingError:
        raise SettingError(f"{value!r} is not auto, off or HOST:PORT") from None


def host_names(value: object) -> tuple[str, ...]:
    listed = value if isinstance(value, list | tuple) else str(value).replace(",", " ").split()
    for name in listed:
        if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            raise SettingError(f"{name!r} is not a host name, such as mq.example.org with no port")
    return tuple(name.lower() for name in listed)


def postgres_url(value: object) -> str:
    if not (isinstance(value, str) and re.match(r"\s*postgres(ql)?://", value)):
        # The value is not quoted, since it may hold a password.
        raise SettingError("it is not a URL such as postgresql://USER:PASSWORD@HOST,HOST/DATABASE")
    return value.strip()


def schema_name(value: object) -> str:
    if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_-]{0,62}", word := str(value).strip().lower()):
        raise SettingError(f"{value!r} is not a name of up to 63 letters, digits, - and _")
    return word


def node_name(value: object) -> str:
    if not re.fullmatch(r"[\w.:-]{1,128}", word := str(value).strip()):
        raise SettingError(f"{value!r} is not a name of up to 128 letters, digits, and . : - _")
    return word


def bearer_token(value: object) -> str:
    if not re.fullmatch(r"[!-~]{16,512}", word := str(value).strip()):
        raise SettingError("it must have 16 to 512 characters of ASCII, and no space")
    return word


def log_format(value: object) -> str:
    if (word := str(value).strip().lower()) not in ("text", "json"):
        raise SettingError(f"{value!r} is not text or json")
    return word


def directory(value: object) -> Path:
    if not isinstance(value, str | Path) or not str(value) or "\0" in str(value):
        raise SettingError(f"{value!r} is not a path")
    try:
        return Path(value).expanduser()
    except RuntimeError:
        raise SettingError(f"{value!r} starts in the home of a user who does not exist") from None


def file(value: object) -> Path:
    return directory(value)


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise SettingError(f"{value!r} is not true or false")
    return value


class Setting(NamedTuple):
    parse: Callable[[object], Any]
    shown: object  # the default, as the help gives it
    about: str
    bounds: tuple[object, object] | None = None


def _setting(
    parse: Callable[[object], Any],
    default: object,
    about: str,
    bounds: tuple[object, object] | None = None,
) -> Any:
    metadata = {"setting": Setting(parse, "none" if default is None else default, about, bounds)}
    return dataclasses.field(default=None if default is None else parse(default), metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Settings:
    data: Path = dataclasses.field(
        default_factory=default_data_directory,
        metadata={"setting": Setting(directory, "~/.local/share/brokerd", "The data directory.")},
    )
    listen: Address = _setting(  # noqa: RUF009  (it makes a field)
        address, f"127.0.0.1:{DEFAULT_PORT}", "Where clients connect. Port 0 picks a free one."
    )
    link: Address | None = _setting(  # noqa: RUF009
        address, None, "Where other daemons connect, always with TLS. 4022 is the usual port."
    )
    tds: Address | None = _setting(  # noqa: RUF009
        address, None, "Where SQL Server's drivers connect. 1433 is the usual port."
    )
    insecure: bool = _setting(
        switch, False, "Listen beyond loopback, although secrets and messages travel unencrypted."
    )
    tls: bool = _setting(
        switch, False, "Serve clients over TLS, with the daemon's own certificate or tls_cert."
    )
    tls_cert: Path | None = _setting(  # noqa: RUF009
        file, None, "A PEM file with your own certificate and its chain. It turns tls on."
    )
    tls_key: Path | None = _setting(  # noqa: RUF009
        file, None, "A PEM file with its private key, unless that is in tls_cert."
    )
    tls_names: tuple[str, ...] | None = _setting(
        host_names, None, "Host names and IPv4 addresses for the daemon's own certificate to bear."
    )
    http: Address | Literal["auto", "off"] = _setting(  # noqa: RUF009
        http_address,
        "auto",
        f"Where the console, the HTTP API, /healthz and /metrics are served: an address, off, or "
        f"auto for {DEFAULT_HTTP} if that is free.",
    )
    http_tls: bool = _setting(
        switch, False, "Serve HTTP over TLS. With tls, that is also so if it is beyond loopback."
    )
    http_names: tuple[str, ...] | None = _setting(
        host_names, None, "Host names that HTTP answers to, besides localhost and IP addresses."
    )
    metrics_token: str | None = _setting(
        bearer_token,
        None,
        "If set, /metrics needs it as a bearer token. It has 16 characters or more.",
    )
    cluster: str | None = _setting(
        postgres_url, None, "Be a node of the cluster whose log is at this PostgreSQL URL."
    )
    cluster_key: Path | None = _setting(  # noqa: RUF009
        file, None, "The key file that `brokerd cluster init` made."
    )
    cluster_name: str = _setting(schema_name, "brokerd", "The cluster's schema in PostgreSQL.")
    cluster_trust_storage: bool = _setting(
        switch, False, "Accept a PostgreSQL with no synchronous replica: its storage is replicated."
    )
    node_name: str | None = _setting(
        node_name, None, "This node's name. Unset, the machine's, with the port unless it is 4021."
    )
    failover_timeout: float = _setting(
        seconds,
        "5s",
        "How long a primary may be silent before a standby takes over.",
        ("0.5s", "10m"),
    )
    log_format: str = _setting(log_format, "text", "How the log is written: text or json.")
    max_body: int = _setting(size, "64MiB", "The largest message body.", (1, "512MiB"))
    max_transaction: int = _setting(
        size, "256MiB", "What one transaction may send, and what it may receive.", ("4KiB", "64GiB")
    )
    max_pending: int = _setting(
        size,
        "1GiB",
        "What large transactions together may leave uncommitted. One alone may pass it. It is also "
        "the budget for each other kind of memory that clients hold.",
    )
    max_frame: int | None = _setting(
        size, None, "A client's largest frame. Unset, 1 MiB more than a body.", ("1MiB", "1GiB")
    )
    max_nesting: int = _setting(count, 8, "How deep a message's headers may nest.", (1, 64))
    max_name: int = _setting(count, 128, "Characters in a name.", (8, 1024))
    max_headers: int = _setting(size, "64KiB", "A message's headers, packed.", (0, "512KiB"))
    max_state: int = _setting(size, "1MiB", "A group's state, packed.", (0, "64MiB"))
    max_transmission: int = _setting(
        count, 10_000_000, "Messages that may wait in the transmission queue."
    )
    max_subscriptions: int = _setting(
        count, 10_000, "Query notifications that may wait to fire.", (0, 100_000)
    )
    max_connections: int = _setting(
        count, 10_000, "Clients logged in at once, the admin's included.", (1, 1_000_000)
    )
    max_open_transactions: int = _setting(
        count, 10_000, "Open transactions on one connection.", (1, 65_536)
    )
    max_unwritten: int = _setting(
        size, "32MiB", "Changes that may wait for the disk before new requests do."
    )
    max_sql_memory: int = _setting(
        size,
        "2GiB",
        "What all T-SQL sessions may hold in memory together.",
        ("16MiB", "1024GiB"),
    )
    cache_dialogs: int = _setting(count, 40_000, "Dialog endpoints kept in memory.")
    cache_bytes: int = _setting(size, "32MiB", "Message bodies kept in memory.")
    disk_reserve: int = _setting(size, "128MiB", "Free disk space below which sends are refused.")
    client_timeout: float = _setting(
        seconds, "20s", "How long a client may be silent before it is dropped.", ("0.2s", "1d")
    )
    idle_transaction_timeout: float = _setting(
        seconds, "1h", "How long a transaction may hold locks without a call.", ("0.1s", "3650d")
    )
    unread_timeout: float = _setting(
        seconds, "5m", "How long a client may leave its answers unread.", ("0.1s", "3650d")
    )
    login_timeout: float = _setting(
        seconds, "10s", "How long a new connection has to log in.", ("0.1s", "1h")
    )
    link_timeout: float = _setting(
        seconds, "20s", "How long a link may be silent before it is redialled.", ("0.2s", "1d")
    )
    link_retry_time: float = _setting(
        seconds, "5s", "The longest pause between attempts to dial a link.", ("0.05s", "1h")
    )
    validation_timeout: float = _setting(
        seconds,
        "2s",
        "The CPU time for compiling an XML schema, or checking a message against one, with as much "
        "again for each 4 MiB of body. A message that takes longer is invalid.",
        ("0.01s", "1h"),
    )
    client_memory_time: float = _setting(
        seconds, "7d", "How long a lost client can still ask how its commits ended.", (1, "3650d")
    )
    dead_letter_time: float = _setting(
        seconds, "14d", "How long a dead letter is kept.", (1, "3650d")
    )
    #: Only a file can define these, so no client can make the daemon run a command of its choice.
    programs: dict[str, Program] = dataclasses.field(default_factory=dict)
    outboxes: dict[str, Outbox] = dataclasses.field(default_factory=dict)

    @property
    def has_tls(self) -> bool:
        return bool(self.tls or self.tls_cert)


FIELDS: dict[str, Setting] = {
    f.name: f.metadata["setting"] for f in dataclasses.fields(Settings) if f.metadata
}


def parse(name: str, value: object) -> Any:
    if name in _SECTIONS:
        return _SECTIONS[name](value, Path.cwd(), lambda key: name)
    read, bounds = FIELDS[name].parse, FIELDS[name].bounds
    parsed = read(value)
    if bounds is not None and not read(bounds[0]) <= parsed <= read(bounds[1]):
        raise SettingError(f"{value!r} is not from {bounds[0]} to {bounds[1]}")
    return parsed


def read_toml(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        content = path.read_bytes()
        text = content.decode(unicode_encoding(content))
        return text, tomllib.loads(text)
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise SettingError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise SettingError(f"{path} is not valid TOML: {error}.") from None


def read_file(path: Path) -> dict[str, Any]:
    """The settings in a TOML file. A relative `data` is taken from the file's own directory."""
    text, document = read_toml(path)

    def locate(key: str) -> str:
        found = re.search(rf"(?m)^[ \t]*(\[+[\w.-]*?)?[\"']?{re.escape(key)}\b", text)
        line = text.count("\n", 0, found.start()) + 1 if found else 1
        return f"{path}, line {line}"

    values: dict[str, Any] = {}
    for key, value in document.items():
        name, place = key.lower().replace("-", "_"), locate(key)
        if name in _SECTIONS:
            values[name] = _SECTIONS[name](value, path.parent, locate)
            continue
        if (
            name not in FIELDS
            and isinstance(value, dict)
            and not get_close_matches(name, _SECTIONS)
        ):
            raise SettingError(f"{place}: settings go at the top level. Remove [{key}].")
        if name not in FIELDS:
            near = get_close_matches(name, [*FIELDS, *_SECTIONS], n=1, cutoff=0)[0]
            raise SettingError(f"{place}: there is no setting {key!r}. Did you mean {near!r}?")
        if name in values:
            raise SettingError(f"{place}: {name!r} is set twice. Remove one.")
        try:
            values[name] = parse(name, value)
        except SettingError as error:
            raise SettingError(f"{place}: {key}: {error}.") from None
    for name in values.keys() & {"data", "tls_cert", "tls_key", "cluster_key"}:
        values[name] = path.parent / values[name]
    return values


def _read_programs(tables: object, home: Path, locate: Callable[[str], str]) -> dict[str, Program]:
    readers: dict[str, Callable[[Any], Any]] = {
        "command": _command,
        "directory": lambda value: home.absolute() / directory(value),
        "environment": _environment,
        "idle_time": seconds,
        "start_time": seconds,
    }
    programs = {}
    for name, chosen in _read_section("programs", "a program", tables, readers, locate):
        if "command" not in chosen:
            raise SettingError(f"{locate(name)}: the program {name!r} needs a 'command'.")
        chosen.setdefault("directory", home.absolute())
        programs[name] = Program(**chosen)
    return programs


def _read_outboxes(tables: object, home: Path, locate: Callable[[str], str]) -> dict[str, Outbox]:
    readers: dict[str, Callable[[Any], Any]] = {
        "postgres": _text,
        "sqlite": lambda value: home.absolute() / file(value),
        "user": _text,
        "database": _text,
        "poll": _poll,
    }
    outboxes = {}
    for name, chosen in _read_section("outboxes", "an outbox", tables, readers, locate):
        if "user" not in chosen or ("postgres" in chosen) == ("sqlite" in chosen):
            raise SettingError(
                f"{locate(name)}: the outbox {name!r} needs a broker 'user', and either "
                "'postgres' or 'sqlite'."
            )
        outboxes[name] = Outbox(**chosen)
    return outboxes


_SECTIONS: dict[str, Callable[[object, Path, Callable[[str], str]], object]] = {
    "programs": _read_programs,
    "outboxes": _read_outboxes,
}


def _read_section(
    section: str,
    noun: str,
    tables: object,
    readers: Mapping[str, Callable[[Any], Any]],
    locate: Callable[[str], str],
) -> Iterator[tuple[str, dict[str, Any]]]:
    if not isinstance(tables, dict) or not all(isinstance(one, dict) for one in tables.values()):
        each = noun.partition(" ")[2]
        raise SettingError(f"{locate(section)}: give each {each} a table, [{section}.NAME].")
    for name, table in tables.items():
        chosen = {}
        for key, value in table.items():
            field = key.lower().replace("-", "_")
            if field not in readers:
                near = get_close_matches(field, readers, n=1, cutoff=0)[0]
                raise SettingError(f"{locate(key)}: {noun} has no {key!r}. Did you mean {near!r}?")
            try:
                chosen[field] = readers[field](value)
            except SettingError as error:
                raise SettingError(f"{locate(key)}: {key}: {error}.") from None
        yield name, chosen


def _text(value: object) -> str:
    if not (value and _is_plain(value)):
        raise SettingError("it must be text in quotes, and not empty")
    return str(value)


def _poll(value: object) -> float:
    if not 0 < (poll := seconds(value)) <= 5:
        raise SettingError("it must be above 0, and at most 5 s")
    return poll


def _command(value: object) -> tuple[str, ...]:
    if not (isinstance(value, list) and value and all(map(_is_plain, value))):
        raise SettingError('it must be a list of words, such as ["brokerd", "work", "shop:worker"]')
    return tuple(value)


def _environment(value: object) -> tuple[tuple[str, str], ...]:
    if not (isinstance(value, dict) and all(map(_is_plain, [*value, *value.values()]))):
        raise SettingError('it must be a table of strings, such as {LANG = "C"}')
    return tuple(value.items())


def _is_plain(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value
