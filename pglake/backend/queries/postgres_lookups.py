"""What the translator asks about the objects that a query names: see `translate.catalog`."""

from array import array
from typing import Any

from pglake.backend.runtime import postgres

_TYPE_NAMES = """
    ARRAY(SELECT t.typname::text FROM unnest({}) WITH ORDINALITY AS a (oid, position)
          JOIN pg_type t USING (oid) ORDER BY a.position)
"""
_FUNCTION = f"""
    SELECT proname::text, {_TYPE_NAMES.format("proargtypes::oid[]")}
    FROM pg_proc p WHERE p.oid = $1::oid
"""
_OPERATOR = f"""
    SELECT oprname::text, {_TYPE_NAMES.format("ARRAY[oprleft, oprright]")}
    FROM pg_operator o WHERE o.oid = $1::oid
"""
_TYPE = """
    SELECT typbasetype::int8, typname::text, typtype = 'e' AS is_enum,
           CASE WHEN typlen = -1 THEN typelem::int8 ELSE 0 END AS element
    FROM pg_type WHERE oid = $1::oid
"""
# The columns that name a locale differ between versions, so these are read through jsonb.
_COLLATION = """
    SELECT collname::text AS name, collprovider::text AS provider,
           collisdeterministic AS deterministic, collcollate AS collate, collctype AS ctype,
           coalesce(to_jsonb(c) ->> 'colllocale', to_jsonb(c) ->> 'colliculocale') AS locale
    FROM pg_collation c WHERE oid = $1::oid
"""
_DEFAULT_COLLATION = """
    SELECT datlocprovider::text AS provider, datcollate AS collate, datctype AS ctype,
           coalesce(to_jsonb(d) ->> 'datlocale', to_jsonb(d) ->> 'daticulocale') AS locale
    FROM pg_database d WHERE datname = current_database()
"""
_OFFSET = """LATERAL (SELECT date_part('epoch', timezone($1, to_timestamp(t)))::int8 - t
                      OFFSET 0) o (east)"""


def _row(sql: str, oid: int) -> list[Any]:
    """On the latest rows: the parser also sees objects that are newer than the snapshot."""
    return list(postgres.read_latest(lambda: postgres.rows(sql, oid))[0].values())


def function_facts(oid: int) -> list[Any]:
    return _row(_FUNCTION, oid)


def extension_function(oid: int) -> str:
    sql = """SELECT coalesce(min(extname || '.' || proname), '')
             FROM pg_proc p JOIN pg_depend ON (classid, objid) = (p.tableoid, p.oid)
             JOIN pg_extension e ON (refclassid, refobjid, deptype) = (e.tableoid, e.oid, 'e')
             WHERE p.oid = $1::oid"""
    return str(_row(sql, oid)[0])


def operator_facts(oid: int) -> list[Any]:
    return _row(_OPERATOR, oid)


def type_facts(oid: int) -> list[Any]:
    below, *facts = _row(_TYPE, oid)
    return type_facts(below) if below else [oid, *facts]


def enum_labels(oid: int) -> list[list[Any]]:
    sql = """SELECT oid::int8, enumlabel::text FROM pg_enum
             WHERE enumtypid = $1::oid ORDER BY enumsortorder"""
    return [list(row.values()) for row in postgres.read_latest(lambda: postgres.rows(sql, oid))]


def collation_facts(oid: int) -> list[Any]:
    name, provider, deterministic, collate, ctype, locale = _row(_COLLATION, oid)
    if provider == "d":
        provider, collate, ctype, locale = postgres.rows(_DEFAULT_COLLATION)[0].values()
    return [name, provider, deterministic, *([collate, ctype] if provider == "c" else [locale] * 2)]


def database_encoding() -> str:
    return postgres.setting("server_encoding")


def major_version() -> int:
    return int(postgres.setting("server_version_num")) // 10_000


def _characters(low: int, high: int) -> str:
    """Those with these code points, less the surrogates."""
    return array("I", range(low, high)).tobytes().decode("utf-32", "ignore")


def _collated(collation: int) -> str:
    """The first parameter, under a collation."""
    sql = """SELECT format('%s.%I', collnamespace::regnamespace, collname)
             FROM pg_collation WHERE oid = $1::oid"""
    return f"($1 COLLATE {_row(sql, collation)[0]})"


def letter_case(collation: int, function: str, ranges: list[list[int]]) -> list[Any]:
    """What lower() or upper() changes in these ranges, and whether sigma has a final form."""
    sql = f"SELECT {'lower' if function == 'lower' else 'upper'}{_collated(collation)}"
    old = "".join(_characters(low, high) for low, high in ranges)
    new = postgres.value(sql, " ".join(old)).split(" ")
    changes = {before: after for before, after in zip(old, new, strict=True) if before != after}
    return [changes, postgres.value(sql, "aΣ") == "aς"]


def class_ranges(collation: int, name: str, end: int) -> list[list[int]]:
    """The code points below `end` that are in a class of regular expressions, such as "alpha"."""
    sql = f"SELECT regexp_split_to_array({_collated(collation)}, $2)"
    runs = postgres.value(sql, _characters(1, end), f"[^[:{name}:]]+")
    return [[ord(run[0]), ord(run[-1])] for run in runs if run]


def zone_offsets(name: str, first: int, last: int) -> str | None:
    """[second, offset] pairs in JSON: weekly, and in the quarter hours around each change."""
    # Written so that the planner expects few changes, and does not compile the query.
    sql = f"""
        WITH days AS (SELECT t, east, (lag(east) OVER (ORDER BY t) <> east)::int AS changes
                      FROM generate_series($2::int8, $3::int8, 86400) t, {_OFFSET}),
        quarters AS (SELECT t, east, lag(east) OVER w <> lead(east) OVER w AS near
                     FROM (SELECT t + step AS t FROM days, generate_series(-87300, 900, 900) step
                           WHERE changes = 1) q, {_OFFSET} WINDOW w AS (ORDER BY t))
        SELECT json_agg(ARRAY[t, east])::text
        FROM (SELECT t, east FROM days WHERE t % (7 * 86400) = 0
              UNION ALL SELECT t, east FROM quarters WHERE near) samples"""
    known = "SELECT true FROM pg_timezone_names WHERE lower(name) = lower($1)"
    return postgres.value(sql, name, first, last) if postgres.value(known, name) else None
