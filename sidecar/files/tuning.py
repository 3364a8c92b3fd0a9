"""A CSV file that is queried again is checked once, and from then on read without the checks."""

from collections.abc import Hashable, Sequence

from pglake_sidecar.conversation import Conversation
from pglake_sidecar.files.as_stored import is_plain, plain_type
from pglake_sidecar.files.diagnosis import explained
from pglake_sidecar.files.reading import Plan, Reading
from pglake_sidecar.files.spelling import fold_columns
from pglake_sidecar.lru import Lru

from pglake.protocol import Field

_CACHED_FILES = 10_000

#: Empty for a file that has been queried once.
_tuned: Lru[Hashable, list[Plan]] = Lru(_CACHED_FILES)


def _checked(reading: Reading, fields: Sequence[Field], talk: Conversation) -> Plan:
    """With a type for each column in which every value is plain."""
    file, path, plan = reading
    reader, positions, tests = plan.reader, dict(plan.positions), {}
    for field in fields:
        if (value := plan.value(field)) and (plain := is_plain(value, field, plan.spelling)):
            test = f"{value.sql} IS NOT NULL AND ({plain}) IS NOT TRUE"
            tests[positions[field["attnum"]], plain_type(field)] = test
    codes = [f"({test})::INTEGER" for test in (f"NOT {reader.condition}", *tests.values())]
    with explained(file, path, reader):
        has_empty_rows, *failed = fold_columns(reading.source, codes, talk)
    typed = dict(column for column, fails in zip(tests, failed, strict=True) if not fails)
    types = tuple(typed.get(position, text) for position, text in enumerate(reader.types))
    condition = reader.condition if has_empty_rows else "true"
    return plan._replace(reader=reader._replace(types=types, condition=condition))


def tuned(reading: Reading, fields: Sequence[Field], token: str, talk: Conversation) -> Reading:
    layout = reading.plan.reader.layout
    if layout is None or layout.is_spaced:
        return reading
    key = reading.file.url, reading.file.version, token
    if (known := _tuned.get(key)) is None:
        _tuned.put(key, [])
        return reading
    (plan,) = known or _tuned.put(key, [_checked(reading, fields, talk)])
    return reading._replace(plan=plan)
