"""Prints sql/objects/59_ducklake_types.sql: what SQL needs of the rows of `pglake.types.KINDS`."""

from pglake.types import DAY, KINDS, NATIVE_KINDS, YEARS_1_TO_9999, Form

TEMPLATE = r"""-- Written by `make reference` from pglake/types.py.

CREATE FUNCTION pglake.ducklake_type(type text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE type
{names}
    ELSE regexp_replace(replace(type, ' ', ''), '^geo.*', 'geometry') END;

-- Null, which prunes nothing, where DuckDB might read the text as another value.
CREATE FUNCTION pglake.ducklake_bound(bound text, type text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE
    WHEN type IN ({plain}) THEN bound
    WHEN type LIKE 'decimal%' THEN (bound || 'e-' || substring(type FROM '(\d+)\)'))::numeric::text
    WHEN type = 'date' THEN CASE WHEN bound::bigint BETWEEN {days}
        THEN to_char((date 'epoch' + bound::integer)::timestamp, 'YYYY-MM-DD') END
    WHEN type IN ('timestamp', 'timestamptz') THEN
        CASE WHEN bound::bigint BETWEEN {microseconds}
        THEN to_char(timestamp 'epoch' + (bound || ' microseconds')::interval,
                     'YYYY-MM-DD HH24:MI:SS.US')
             || CASE type WHEN 'timestamptz' THEN '+00' ELSE '' END END
END;"""

kinds = [KINDS[name] for name in dict.fromkeys(NATIVE_KINDS.values())]
plain = [kind for kind in kinds if kind.form in (Form.INTEGER, Form.TEXT) and not kind.limits]
print(
    TEMPLATE.format(
        names="\n".join(
            f"    WHEN '{kind.iceberg}' THEN '{kind.ducklake}'"
            for kind in kinds
            if kind.ducklake != kind.iceberg
        ),
        plain=", ".join(f"'{kind.iceberg}'" for kind in plain),
        days=" AND ".join(str(end // DAY) for end in YEARS_1_TO_9999),
        microseconds=" AND ".join(map(str, YEARS_1_TO_9999)),
    )
)
