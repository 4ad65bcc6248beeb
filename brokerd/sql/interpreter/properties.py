"""The properties of the server, a database, a collation and a connection, each a sql_variant."""

import os
import socket
from collections.abc import Mapping
from importlib.metadata import version

from brokerd.sql.interpreter.builtin import Builtin, database_named
from brokerd.sql.session.frame import Frame
from brokerd.sql.values import types, variants
from brokerd.sql.values.types import INT, MESSAGE, NVARCHAR, SYSNAME, TINYINT, VARIANT
from brokerd.sql.views import descriptions

#: The SQL Server that brokerd says it is. Drivers and libraries refuse one that is too old.
PRODUCT = MAJOR, MINOR, BUILD = 16, 0, 4096
PRODUCT_VERSION = f"{MAJOR}.{MINOR}.{BUILD}.0"
_LOCALE, _COMPARISON_STYLE = 1033, 196609
_Properties = Mapping[str, str | int | None]
_OF_TEXT: _Properties = {
    "collation": descriptions.COLLATION,
    "lcid": _LOCALE,
    "comparisonstyle": _COMPARISON_STYLE,
    "sqlsortorder": 0,
}
_SERVER: _Properties = {
    **_OF_TEXT,
    "productversion": PRODUCT_VERSION,
    "resourceversion": PRODUCT_VERSION,
    "productmajorversion": str(MAJOR),
    "productminorversion": str(MINOR),
    "productbuild": str(BUILD),
    "productlevel": "RTM",
    "edition": "brokerd",
    "engineedition": 2,
    "licensetype": "DISABLED",
    "pathseparator": "/",
    "sqlcharset": 1,
    "sqlcharsetname": "iso_1",
    **dict.fromkeys(
        """isadvancedanalyticsinstalled isbigdatacluster isclustered isfulltextinstalled
        ishadrenabled isintegratedsecurityonly islocaldb ispolybaseinstalled issingleuser
        isxtpsupported filestreamconfiguredlevel filestreameffectivelevel""".split(),
        0,
    ),
}
_DATABASE: _Properties = {
    **_OF_TEXT,
    "status": "ONLINE",
    "updateability": "READ_WRITE",
    "useraccess": "MULTI_USER",
    "recovery": "SIMPLE",
    **dict.fromkeys(
        """isansinulldefault isansinullsenabled isansipaddingenabled isansiwarningsenabled
        isnullconcat isquotedidentifiersenabled""".split(),
        1,
    ),
    **dict.fromkeys(
        """isautoclose isautoshrink isclone isclosecursorsoncommitenabled isfulltextenabled
        isinstandby islocalcursorsdefault ismergepublished isnumericroundabortenabled ispublished
        isrecursivetriggersenabled issubscribed isxtpsupported""".split(),
        0,
    ),
}


def _variant(properties: _Properties, name: str) -> str | None:
    """As in SQL Server, a property that is unknown is NULL."""
    value = properties.get(name.lower())
    return (
        None if value is None else variants.pack(value, INT if isinstance(value, int) else SYSNAME)
    )


def _of_server(frame: Frame, name: str) -> str | None:
    host = dict.fromkeys(
        ("servername", "machinename", "computernamephysicalnetbios"), socket.gethostname()
    )
    return _variant({**_SERVER, **host, "processid": os.getpid()}, name)


def _of_database(frame: Frame, database: str, name: str) -> str | None:
    return _variant(_DATABASE, name) if database_named(frame, database) else None


def _of_collation(frame: Frame, collation: str, name: str) -> str | None:
    compares = types.collation_named(collation[:128])
    if compares is None:
        return None
    style = (
        0
        if compares == types.EXACT
        else 196608 + compares.startswith("CI") + 2 * compares.endswith("AI")
    )
    known = {"codepage": 1252, "lcid": _LOCALE, "comparisonstyle": style, "version": 0}
    return _variant({**known, "sqlcharsetname": "iso_1"}, name)


def _of_connection(frame: Frame, name: str) -> str | None:
    if (link := frame.session.link) is None:
        return None
    known = {"net_transport": "TCP", "physical_net_transport": "TCP", "protocol_type": "TSQL"}
    known |= {"auth_scheme": "SQL", "client_net_address": link.address}
    return _variant(
        {**known, "local_net_address": link.local_address, "local_tcp_port": link.local_port}, name
    )


def _version(frame: Frame) -> str:
    """Over a driver, libraries look for SQL Server's form."""
    own = f"brokerd {version('brokerd')}"
    return (
        f"Microsoft SQL Server compatible: {own} - {PRODUCT_VERSION}" if frame.session.link else own
    )


BUILTINS = {
    "SERVERPROPERTY": Builtin(VARIANT, _of_server, (NVARCHAR,)),
    "DATABASEPROPERTYEX": Builtin(VARIANT, _of_database, (NVARCHAR, NVARCHAR)),
    "COLLATIONPROPERTY": Builtin(VARIANT, _of_collation, (NVARCHAR, NVARCHAR)),
    "CONNECTIONPROPERTY": Builtin(VARIANT, _of_connection, (NVARCHAR,)),
    "FULLTEXTSERVICEPROPERTY": Builtin(
        INT, lambda f, name: 0 if name.lower() == "isfulltextinstalled" else None, (NVARCHAR,)
    ),
    "@@VERSION": Builtin(MESSAGE, _version),
    "@@MICROSOFTVERSION": Builtin(INT, lambda f: MAJOR << 24 | MINOR << 16 | BUILD),
    "@@SERVERNAME": Builtin(SYSNAME, lambda f: socket.gethostname()),
    "@@SERVICENAME": Builtin(SYSNAME, lambda f: "brokerd"),
    "@@MAX_PRECISION": Builtin(TINYINT, lambda f: 38),
    "@@DATEFIRST": Builtin(TINYINT, lambda f: 7),
    "@@LANGUAGE": Builtin(SYSNAME, lambda f: "us_english"),
    "@@LANGID": Builtin(types.SMALLINT, lambda f: 0),
}
