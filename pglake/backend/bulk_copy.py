"""Decides whether the sidecar may parse a COPY: only if Postgres would do nothing else to a row."""

import json
import re

from pglake.backend import postgres
from pglake.backend.hooks import call, hook

_FORMATS = {
    "text": {"delimiter": "\t", "null": "\\N", "quote": ""},
    "csv": {"delimiter": ",", "null": "", "quote": '"'},
}

# A domain may have a default and constraints of its own.
_TABLE = """
SELECT NOT relrowsecurity AND (
           SELECT bool_and(has_column_privilege($3::oid, c.oid, attnum, 'INSERT'))
           FROM unnest($2::int2[]) attnum) AS is_allowed,
       relchecks = 0 AND NOT (relhastriggers OR relispartition)
       AND getdatabaseencoding() = 'UTF8' AND NOT EXISTS (
           SELECT FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid
           WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND (
               typtype = 'd' OR attnum <> ALL ($2::int2[])
               AND (atthasdef OR attidentity <> '' OR attnotnull OR typdefault IS NOT NULL))
       ) AS is_plain
FROM pg_class c WHERE oid = $1::oid
"""


@hook
def copy_dialect(relid: str, columns: str, *options: str) -> list[str | None]:
    attnums = [int(number) for number in re.findall(r"\d+", columns)]
    (table,) = postgres.read_latest(lambda: postgres.rows(_TABLE, relid, attnums, call.user))
    if not table["is_allowed"]:
        return []
    given = dict(zip(options[::2], options[1::2], strict=True))
    given.pop("header", None)  # the first line is always Postgres's
    defaults = _FORMATS.get(given.pop("format", "text"))
    if not table["is_plain"] or not defaults or given.keys() - defaults.keys():
        return [None]
    return [json.dumps({**defaults, **given, "attnums": attnums})]
