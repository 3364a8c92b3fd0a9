"""A column that is queried again is checked once, and from then on read without the checks."""

from collections.abc import Hashable, Sequence

from pglake.protocol import Field
from pglake_sidecar.files.as_stored import has_right_length, is_plain, plain_type
from pglake_sidecar.files.diagnosis import explained
from pglake_sidecar.files.empty_rows import may_have_any
from pglake_sidecar.files.reading import Reading
from pglake_sidecar.files.workspace import Workspace
from pglake_sidecar.lru import Lru

_CACHED_FILES = 10_000
#: Stands among the attnums for the test that no row is empty.
_ALL_ROWS = 0

#: For each column that has been queried, whether all its values are plain; None until checked.
_plain: Lru[Hashable, dict[int, bool | None]] = Lru(_CACHED_FILES)


def _tests(reading: Reading, fields: Sequence[Field]) -> dict[int, str]:
    """By attnum, SQL that is true of the rows that need no care."""
    plan = reading.plan
    tests = {} if plan.reader.condition == "true" else {_ALL_ROWS: plan.reader.condition}
    for field in fields:
        if value := plan.value(field):
            is_parsed = plan.reader.layout and is_plain(value, field, plan.spelling)
            if plain := is_parsed or has_right_length(value, field):
                tests[field["attnum"]] = f"{value.sql} IS NULL OR ({plain})"
    return tests


def tuned(reading: Reading, fields: Sequence[Field], token: str, space: Workspace) -> Reading:
    """With the columns noted in which every value is plain. DuckDB parses those of a CSV file."""
    file, path, plan = reading
    reader, layout = plan.reader, plan.reader.layout
    if (layout and layout.is_spaced) or plan.forced or not (tests := _tests(reading, fields)):
        return reading
    key = file.url, file.version, token
    known = _plain.get(key) or {}
    if (
        layout
        and _ALL_ROWS in tests
        and not known
        and not may_have_any(file, path, layout, space.work.check_cancelled)
    ):
        known = {_ALL_ROWS: True}
    due = [attnum for attnum in tests if attnum in known and known[attnum] is None]
    checks = [f"bool_and(({tests[attnum]}) IS TRUE) IS NOT FALSE AS c{attnum}" for attnum in due]
    with explained(file, path, reader):
        query = f"SELECT {', '.join(checks)} FROM {reading.source}"
        passed = space.fetch(query)[0].values() if due else ()
    known = _plain.put(
        key, {**dict.fromkeys(tests), **known, **dict(zip(due, passed, strict=True))}
    )
    positions, plain = dict(plan.positions), [f for f in fields if known.get(f["attnum"])]
    typed = {positions[field["attnum"]]: plain_type(field) for field in plain}
    types = tuple(typed.get(position, text) for position, text in enumerate(reader.types))
    condition = "true" if known.get(_ALL_ROWS) else reader.condition
    reader = reader._replace(types=types, condition=condition)
    attnums = frozenset(field["attnum"] for field in plain)
    return reading._replace(plan=plan._replace(reader=reader, plain=attnums))
