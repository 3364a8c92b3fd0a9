"""Between timestamptz and the clock of a time zone."""

import re
from functools import cache
from typing import NamedTuple
from zoneinfo import available_timezones

from pglake.translate.environment import Unpushable
from pglake.translate.sql import checked

_UTC = re.compile(r"(Etc/)?(UTC|UCT|GMT|Zulu|Universal)", re.IGNORECASE)
#: What SET TIME ZONE makes of a number. POSIX counts hours west.
_FIXED = re.compile(r"(?:<[-+\d:]+>|UTC|GMT)([-+])(\d\d?)(?::(\d\d))?")
#: Before 1970, copies of the time zone database disagree about many places.
_FIRST_AGREED = "'1970-01-03'"


@cache
def _places() -> frozenset[str]:
    return frozenset(name for name in available_timezones() if "/" in name)


class Zone(NamedTuple):
    #: Microseconds east of Greenwich, or else None and the name of a place.
    offset: int | None
    name: str = ""

    def local(self, instant: str) -> str:
        if self.offset is not None:
            return f"make_timestamp(epoch_us({instant}) + {self.offset})"
        return self._agreed(f"timezone('{self.name}', {instant})")

    def instant(self, local: str) -> str:
        if self.offset is not None:
            return f"make_timestamptz(epoch_us({local}) - ({self.offset}))"
        return f"timezone('{self.name}', {self._agreed(local)})"

    @staticmethod
    def _agreed(local: str) -> str:
        return checked(local, lambda t: f"{t} NOT BETWEEN {_FIRST_AGREED} AND '10001-01-01'")


def zone_named(name: str) -> Zone:
    if _UTC.fullmatch(name):
        return Zone(0)
    if fixed := _FIXED.fullmatch(name):
        west = (int(fixed[2]) * 60 + int(fixed[3] or 0)) * 60_000_000
        return Zone(west if fixed[1] == "-" else -west)
    if name in _places():
        return Zone(None, name)
    raise Unpushable(f'time zone "{name}"')
