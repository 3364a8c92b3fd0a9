"""The pieces of SQL that read stored rows. Stored columns go by `f<field id>` at every level."""

import re
from collections.abc import Iterable, Sequence

from pglake.protocol import Field
from pglake.types import KINDS

_GLOB_CHARACTER = re.compile(r"[*?\[]")
#: DuckDB wants a column even where only rows are counted. No field has this id.
_NO_COLUMN = "0: {name: 'f0', type: 'BOOLEAN', default_value: NULL}"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def file_name(path: str) -> str:
    """A literal that matches this one path, although DuckDB reads it as a pattern."""
    return literal(_GLOB_CHARACTER.sub(r"[\g<0>]", path))


def duckdb_type(field: Field) -> str:
    if field["type"] == "list":
        return f"{duckdb_type(field['children'][0])}[]"
    if field["type"] == "struct":
        members = (f"f{child['id']} {duckdb_type(child)}" for child in field["children"])
        return f"STRUCT({', '.join(members)})"
    return field["type"].upper() if field["kind"] == "decimal" else KINDS[field["kind"]].duckdb


def _schema_entries(fields: Sequence[Field], name: str = "") -> str:
    entries = []
    for field in fields:
        entry = f"name: '{name or 'f' + str(field['id'])}', type: '{duckdb_type(field)}'"
        entry += ", default_value: NULL"
        # Without their own map, members would be matched by name.
        if field["children"]:
            child_name = "element" if field["type"] == "list" else ""
            entry += f", children: map {{{_schema_entries(field['children'], child_name)}}}"
        entries.append(f"{field['id']}: {{{entry}}}")
    return ", ".join(entries)


def read_parquet(paths: Iterable[str], fields: Sequence[Field]) -> str:
    """A table function with these fields, found by id, widened, and null where a file has none."""
    files = ", ".join(map(file_name, paths))
    schema = _schema_entries(fields) or _NO_COLUMN
    return f"read_parquet([{files}], hive_partitioning = false, schema = map {{{schema}}})"


def parquet_row_id(first_rows: Sequence[int]) -> str:
    """The row id within `read_parquet` of files that start at these ids."""
    if len(first_rows) == 1:
        return f"(file_row_number + {first_rows[0]})"
    return f"(('{list(first_rows)}'::BIGINT[])[file_index::BIGINT + 1] + file_row_number)"


def select(columns: Iterable[str], source: str, conditions: Sequence[str] = ()) -> str:
    where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
    return f"SELECT {', '.join(columns) or 'NULL AS nothing'} FROM {source}{where}"


def not_among(row_id: str, table: str) -> str:
    """Written as NOT IN because an anti join makes DuckDB choose far worse join orders."""
    return f"{row_id} NOT IN (FROM {table})"
