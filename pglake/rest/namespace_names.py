"""A namespace as text: dots between its levels, and double quotes around a level that has a dot."""

import re
from collections.abc import Iterable

_QUOTED = re.compile(r'"(?:[^"]|"")+"')
_LEVEL = re.compile(rf"(?:^|(?<=\.))({_QUOTED.pattern}|[^.]*)(?:\.|\Z)")


def _unquoted(level: str) -> str:
    return level[1:-1].replace('""', '"') if _QUOTED.fullmatch(level) else level


def _quoted(level: str) -> str:
    is_plain = "." not in level and not level.startswith('"')
    return level if is_plain else '"{}"'.format(level.replace('"', '""'))


def levels_of(namespace: str) -> list[str]:
    return list(map(_unquoted, _LEVEL.findall(namespace)))


def name_of(levels: Iterable[str]) -> str:
    return ".".join(map(_quoted, levels))
