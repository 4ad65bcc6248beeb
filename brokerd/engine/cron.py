"""When a cron expression fires in a time zone. Times are whole seconds since 1970.

cronsim reads the expression and searches the calendar, in wall time only. Given a zone, it can
answer with a past time during a repeated hour, and it loses ticks where clocks move by half an
hour. So the changes of the clocks are dealt with here.
"""

from bisect import bisect_left
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from brokerd.engine.state.entries import quote
from brokerd.engine.state.spelling import did_you_mean
from brokerd_protocol.errors import InvalidArgument

_MAX_LENGTH = 512
_DAY = 86400
_NEAR = 2 * _DAY  # no zone changes its clocks twice in this time, or by as much
_SEARCHED_DAYS = 50 * 365  # then cronsim gives up
_PARSING_EFFORT = 40
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
#: The system's own list also has names that mean something else on each machine, as "localtime".
_ZONES = frozenset(files("tzdata").joinpath("zones").read_text("ascii").split())


@cache
def find_zone(name: str) -> ZoneInfo:
    """Its rules are the system's, or else those of the package tzdata. They are read once."""
    if name not in _ZONES:
        cities = (zone for zone in _ZONES if zone.lower().endswith(f"/{name[:64].lower()}"))
        near = min(cities, default=name[:64])
        cure = did_you_mean(near, _ZONES) if "/" in near else ""  # CEST is not near EST
        raise InvalidArgument(
            f"There is no time zone {quote(name)}."
            + (cure or " Give its IANA name, such as 'Europe/Berlin'.")
        )
    try:
        return ZoneInfo(name)
    except (OSError, ValueError, ZoneInfoNotFoundError) as error:
        raise InvalidArgument(f"The rules of time zone {name!r} cannot be read: {error}.") from None


class Cron:
    """As in Debian's cron, an expression whose hour and minute do not begin with `*` names times
    of day. Each of those fires once on the day that the clocks skip or repeat it. Any other
    expression fires whenever the clocks show a time that matches.
    """

    def __init__(self, expression: str, timezone: str) -> None:
        if len(expression) > _MAX_LENGTH:
            raise InvalidArgument(
                f"'cron' has {len(expression)} characters; the limit is {_MAX_LENGTH}."
            )
        self._expression = _NICKNAMES.get(expression.strip().lower(), expression)
        self._zone = find_zone(timezone)
        self._is_time_of_day = not any(f.startswith("*") for f in self._expression.split()[-5:-3])
        #: The work done so far, in days of the calendar that were searched.
        self.effort = 0

    def first_after(self, time: int) -> int:
        """As `after`, but an expression that never fires is refused."""
        if (tick := self.after(time)) is None:
            raise InvalidArgument(
                f"'cron' is {quote(self._expression)}, which never fires. Check its day of the "
                "month against its month and its day of the week."
            )
        return tick

    def after(self, time: int) -> int | None:
        """The first tick that is later than `time`."""
        offset = self._offset(time)
        while (wall := self._match_after(time + offset)) is not None:
            tick = wall - offset
            horizon = min(tick, time + _NEAR)
            if (new_offset := self._offset(horizon)) != offset:
                span = range(time + 1, horizon + 1)
                change = span[bisect_left(span, True, key=lambda t: self._offset(t) == new_offset)]
                if self._is_time_of_day and wall < change + new_offset:
                    return change  # the clocks skip it
                time, offset = change - 1, new_offset
            elif horizon < tick:
                time = max(horizon, tick - _NEAR)
                offset = self._offset(time)
            elif self._is_time_of_day and self._is_repeat(tick):
                span = range(tick, tick + _NEAR)
                time = span[bisect_left(span, True, key=lambda t: not self._is_repeat(t))] - 1
            else:
                return tick
        return None

    def around(self, tick: int, now: int) -> tuple[int, int | None]:
        """Given a tick that has come: the latest such tick, and the one after it."""
        bound = now  # the latest is not beyond this
        while (following := self.after(tick)) is not None and following <= now:
            middle = (following + bound) // 2
            later = self.after(middle)
            if later is not None and later <= now:
                tick = later
            else:
                tick, bound = following, middle
        return tick, following

    def _match_after(self, wall: int) -> int | None:
        try:
            found = next(CronSim(self._expression, datetime.fromtimestamp(wall, UTC)), None)
        except CronSimError as error:
            raise InvalidArgument(
                f"'cron' is {quote(self._expression)}: {str(error).lower()}. Give the minute, "
                "hour, day of the month, month and day of the week, as in '30 2 * * MON-FRI'."
            ) from None
        match = None if found is None else int(found.timestamp())
        days = _SEARCHED_DAYS if match is None else (match - wall) // _DAY
        self.effort += _PARSING_EFFORT + len(self._expression) + days
        return match

    def _offset(self, time: int) -> int:
        offset = datetime.fromtimestamp(time, self._zone).utcoffset()
        assert offset is not None
        return int(offset.total_seconds())

    def _is_repeat(self, time: int) -> bool:
        return bool(datetime.fromtimestamp(time, self._zone).fold)
