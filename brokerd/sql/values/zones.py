"""AT TIME ZONE. The rules are IANA's, also for a zone that is given by its name in Windows."""

import re
from contextlib import suppress
from datetime import UTC, timedelta, tzinfo
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from brokerd.sql.errors import unsupported
from brokerd.sql.values import dates, types
from brokerd.sql.values.operators import Signature, bad_argument
from brokerd.sql.values.types import Type

_IANA = re.compile(r"[A-Z][\w+-]*+(?:/[A-Z][\w+-]*+){0,2}", re.ASCII)
_WINDOWS = {
    f"{name} Standard Time".lower(): zone
    for name, _, zone in (
        entry.strip().rpartition(" ")
        for entry in """
        Hawaiian Pacific/Honolulu, Alaskan America/Anchorage, Pacific America/Los_Angeles,
        US Mountain America/Phoenix, Mountain America/Denver, Central America/Chicago,
        Eastern America/New_York, Atlantic America/Halifax, Newfoundland America/St_Johns,
        SA Pacific America/Bogota, E. South America America/Sao_Paulo, GMT Europe/London,
        Greenwich Atlantic/Reykjavik, W. Europe Europe/Berlin, Romance Europe/Paris,
        Central Europe Europe/Budapest, Central European Europe/Warsaw, GTB Europe/Bucharest,
        FLE Europe/Helsinki, Turkey Europe/Istanbul, Russian Europe/Moscow, Israel Asia/Jerusalem,
        South Africa Africa/Johannesburg, Arab Asia/Riyadh, Arabian Asia/Dubai, India Asia/Kolkata,
        SE Asia Asia/Bangkok, China Asia/Shanghai, Singapore Asia/Singapore, Tokyo Asia/Tokyo,
        Korea Asia/Seoul, W. Australia Australia/Perth, Cen. Australia Australia/Adelaide,
        E. Australia Australia/Brisbane, AUS Eastern Australia/Sydney, New Zealand Pacific/Auckland
        """.split(",")
    )
}
_LAST_SAFE = dates.YEAR_1900 + 2_958_461 * dates.DAY  # two days before the calendar ends


@lru_cache(maxsize=256)
def _zone(name: str) -> tzinfo:
    if name.upper() == "UTC":
        return UTC
    if _IANA.fullmatch(key := _WINDOWS.get(name.lower(), name)):
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(key)
    raise unsupported(f"the time zone '{name}'", instead="Use an IANA name, such as Europe/Paris.")


def _offset(ticks: int, zone: tzinfo, is_utc: bool) -> int:
    """In minutes. A local time that is skipped or repeated has the offset before the change."""
    moment = dates.moment_of(max(2 * dates.DAY, min(ticks, _LAST_SAFE)))
    moment = moment.replace(tzinfo=UTC).astimezone(zone) if is_utc else moment.replace(tzinfo=zone)
    return round((moment.utcoffset() or timedelta()) / timedelta(minutes=1))


def signature(kind: Type, name: Type) -> Signature:
    if kind.name not in ("smalldatetime", "datetime", "datetime2", "datetimeoffset", "null"):
        raise bad_argument(kind, 1, "AT TIME ZONE")
    if name.family not in ("text", "null"):
        raise bad_argument(name, 2, "AT TIME ZONE")
    gives = Type("datetimeoffset", 0, kind.scale)

    def apply(value: Any, zone_name: str) -> Any:
        zone, instant = _zone(zone_name.rstrip(" ")), dates.utc(value)
        if kind.name != "datetimeoffset":
            instant -= _offset(instant, zone, False) * dates.MINUTE
        offset = _offset(instant, zone, True)
        return dates.fit(instant + offset * dates.MINUTE, offset, gives)

    return Signature((kind, types.SYSNAME), gives, apply)
