"""A CSV column that is queried again is checked once, and from then on read without the checks."""

from collections.abc import Hashable, Sequence

from pglake_sidecar.conversation import Conversation
from pglake_sidecar.files.as_stored import is_plain, plain_type
from pglake_sidecar.files.diagnosis import explained
from pglake_sidecar.files.reading import Reading
from pglake_sidecar.files.spelling import fold_columns
from pglake_sidecar.lru import Lru

from pglake.protocol import Field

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
        if (value := plan.value(field)) and (plain := is_plain(value, field, plan.spelling)):
            tests[field["attnum"]] = f"{value.sql} IS NULL OR ({plain})"
    return tests


def tuned(reading: Reading, fields: Sequence[Field], token: str, talk: Conversation) -> Reading:
    """With a type for each of these columns in which every value is plain."""
    file, path, plan = reading
    reader = plan.reader
    if reader.layout is None or reader.layout.is_spaced or plan.forced:
        return reading
    key, tests = (file.url, file.version, token), _tests(reading, fields)
    known = _plain.get(key) or {}
    due = [attnum for attnum in tests if attnum in known and known[attnum] is None]
    codes = [f"(({tests[attnum]}) IS NOT TRUE)::INTEGER" for attnum in due]
    with explained(file, path, reader):
        passed = [not failed for failed in fold_columns(reading.source, codes, talk)]
    known = _plain.put(
        key, {**dict.fromkeys(tests), **known, **dict(zip(due, passed, strict=True))}
    )
    positions = dict(plan.positions)
    typed = {positions[f["attnum"]]: plain_type(f) for f in fields if known.get(f["attnum"])}
    types = tuple(typed.get(position, text) for position, text in enumerate(reader.types))
    condition = "true" if known.get(_ALL_ROWS) else reader.condition
    reader = reader._replace(types=types, condition=condition)
    return reading._replace(plan=plan._replace(reader=reader))
