"""The pieces of SQL that read stored rows. Parquet columns go by `f<field id>` at every level."""

import json
import re
from collections.abc import Iterable, Sequence

from pglake.iceberg import counterparts, values
from pglake.protocol import Bound, DataFile, Field, Names
from pglake.types import KINDS, VARIANT, Layout, decimal_digits, kind_of
from pglake_sidecar.duck import geometry_sql
from pglake_sidecar.parquet.file_fields import srid_field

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


def _constant(iceberg_type: str, bound: Bound) -> str:
    """As text that a cast reads."""
    if bound is None:
        return "NULL"
    if kind_of(iceberg_type).layout is Layout.BINARY:
        return literal(re.sub("..", r"\\x\g<0>", str(bound)))
    return literal(str(values.to_json(iceberg_type, bound)))


def _stored_members(field: Field) -> list[tuple[str, Field]]:
    """What a file has inside the field, under the names that DuckDB wants."""
    members = field["children"]
    if "stored" in field and members:
        members = members[0]["children"]
    if field.get("stored") == "map":
        return list(zip(("key", "value"), members, strict=True))
    return [("element" if field["type"] == "list" else f"f{m['id']}", m) for m in members]


def _stored_type(field: Field) -> str:
    members = [(name, _stored_type(member)) for name, member in _stored_members(field)]
    if field.get("stored") == "map":
        return f"MAP({members[0][1]}, {members[1][1]})"
    if field["type"] == "list":
        return f"{members[0][1]}[]"
    if field["type"] == "struct":
        return f"STRUCT({', '.join(map(' '.join, members))})"
    if field["kind"] == "geometry" or field.get("stored") == VARIANT:
        return "BLOB" if field["kind"] == "geometry" else "VARIANT"
    return duckdb_type(field) + ("_NS" if field.get("stored", "").endswith("_ns") else "")


def _converted(value: str, field: Field) -> str:
    """From the stored type to the field's."""
    if _stored_type(field) == duckdb_type(field):
        return value
    if field["kind"] == "geometry":
        srid = f"coalesce(f{field['srid_id']}, 0)" if "srid_id" in field else field["srid"]
        return geometry_sql.text_of(value, srid)
    if field.get("stored") == VARIANT:
        return f"{value}::JSON::VARCHAR"
    if not field["children"]:
        microseconds = f"epoch_ns({value}) // 1000 - (epoch_ns({value}) % 1000 < 0)::BIGINT"
        return f"make_timestamp({microseconds})::{duckdb_type(field)}"
    item, stored = f"item{field['id']}", field.get("stored")
    if field["type"] == "list" and not stored:
        return f"list_transform({value}, lambda {item}: {_converted(item, field['children'][0])})"
    owner = item if stored else value
    members = ", ".join(
        f"f{member['id']} := {_converted(item if name == 'element' else f'{owner}.{name}', member)}"
        for name, member in _stored_members(field)
    )
    if not stored:
        return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({members}) END"
    items = f"map_entries({value})" if stored == "map" else value
    return f"list_transform({items}, lambda {item}: struct_pack({members}))"


def _default(field: Field) -> str:
    """The default of a struct is that of each of its members."""
    if not field.get("has_default"):
        return _constant(field["type"], field.get("default"))
    members = (f"{n}: {_default(m)}::{_stored_type(m)}" for n, m in _stored_members(field))
    return f"{{{', '.join(members)}}}"


def _schema_entries(members: Iterable[tuple[str, Field]], names: Names | None) -> str:
    entries = []
    for name, field in members:
        key, inner = str(field["id"]), None
        if names is not None:
            in_file, inner = names.get(key, (f"\x01absent {key}", {}))
            key = literal("list" if name == "element" else in_file)
        default = _default(field)
        entry = f"name: '{name}', type: '{_stored_type(field)}', default_value: {default}"
        # Without their own map, members would be matched by name.
        if field["children"]:
            entry += f", children: map {{{_schema_entries(_stored_members(field), inner)}}}"
        entries.append(f"{key}: {{{entry}}}")
    return ", ".join(entries)


def read_parquet(paths: Iterable[str], fields: Sequence[Field], names: Names | None = None) -> str:
    """A table function with these fields, found by id, widened, and null where a file has none."""
    files = ", ".join(map(file_name, paths))
    schema = _schema_entries(((f"f{f['id']}", f) for f in fields), names) or _NO_COLUMN
    return f"read_parquet([{files}], hive_partitioning = false, schema = map {{{schema}}})"


def shape(file: DataFile) -> str:
    """Files of one shape can be read together."""
    if "names" not in file and "constants" not in file and "nanoseconds" not in file:
        return ""
    return json.dumps([file.get("names"), list(file.get("constants", ())), file.get("nanoseconds")])


def _with_constants(value: str, field: Field, files: Sequence[DataFile]) -> str:
    """With the partition's value for the field, or for a member, that the files lack."""
    constants = files[0].get("constants", {}) if files else {}
    if (key := str(field["id"])) in constants:
        each = ", ".join(_constant(*file["constants"][key]) for file in files)
        return f"([{each}]::{duckdb_type(field)}[])[file_index::BIGINT + 1]"
    if not constants or field["type"] != "struct":
        return value
    stored = [f"({value}).f{member['id']}" for member in field["children"]]
    members = [
        _with_constants(*pair, files) for pair in zip(stored, field["children"], strict=True)
    ]
    if members == stored:
        return value
    named = (f"f{f['id']} := {sql}" for f, sql in zip(field["children"], members, strict=True))
    return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({', '.join(named)}) END"


def counterpart_text(other: Field) -> str:
    """A decimal's has no zeros that only its scale gave it."""
    text = f"f{other['id']}::VARCHAR"
    if other["type"] == VARIANT:
        return _converted(f"f{other['id']}", other)
    return f"rtrim(rtrim({text}, '0'), '.')" if decimal_digits(other["type"])[1] else text


def _has_text(file: DataFile, field: Field) -> bool:
    return "nulls" in file["columns"].get(str(field["id"]), ())


def _text_or_counterpart(field: Field) -> tuple[str, list[Field]]:
    """Other engines write only the counterpart. Gives SQL for the text, and the fields to read."""
    text, other = f"f{field['id']}", counterparts.of(field)
    if "default" not in field:
        return f"coalesce({text}, {counterpart_text(other)})", [field, other]
    value = f"""CASE WHEN {text} IS DISTINCT FROM '' THEN {text}
        WHEN f{other["id"]} = {_default(other)}::{duckdb_type(other)} THEN {_default(field)}
        ELSE {counterpart_text(other)} END"""
    return value, [field | {"default": ""}, other]


def _in_nanoseconds(field: Field, ids: Sequence[str]) -> Field:
    if str(field["id"]) in ids and field["type"].startswith("timestamp"):
        return field | {"stored": f"{field['type']}_ns"}
    return field | {"children": [_in_nanoseconds(member, ids) for member in field["children"]]}


def read_files(files: Sequence[DataFile], paths: Iterable[str], fields: Sequence[Field]) -> str:
    """As `read_parquet`, for data files of one shape, whoever wrote them, or pending rows."""
    if files and (ids := files[0].get("nanoseconds")):
        fields = [_in_nanoseconds(field, ids) for field in fields]
    columns, stored = {}, []
    for field in fields:
        name = f"f{field['id']}"
        value, read = _converted(name, field), [field]
        if "counterpart" in field and not all(_has_text(file, field) for file in files):
            value, read = _text_or_counterpart(field)
        columns[name] = _with_constants(value, field, files)
        stored += [*read, srid_field(field)] if "srid_id" in field else read
    source = read_parquet(paths, stored, files[0].get("names") if files else None)
    if all(name == value for name, value in columns.items()):
        return source
    named = [f"{value} AS {name}" for name, value in columns.items()]
    return f"({select([*named, 'file_index', 'file_row_number'], source)})"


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
