"""What COPY, and CREATE TABLE with load_from, ask before they touch a file."""

import json
from typing import cast

from pglake.backend import catalog, fields, file_options, postgres, sidecar
from pglake.backend.columns import writer_spec
from pglake.backend.hooks import hook
from pglake.backend.privileges import require_access
from pglake.errors import LakeError, SqlState
from pglake.file_formats import format_of, known_format
from pglake.protocol import Definition, Field

_TEXT = 25
#: Postgres's own COPY acts on these.
_LOAD_OPTIONS = {"freeze", "on_error", "log_verbosity", "reject_limit"}
_CSV_OUTPUT = {"header", "delimiter", "quote", "escape", "null", "force_quote", "encoding"}

_RULES = """
SELECT attnum, attnotnull, atthasdef OR attidentity <> '' AS defaulted,
       'd' IN (t.typtype, element.typtype) AS has_domain
FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid
LEFT JOIN pg_type element ON element.oid = t.typelem
WHERE attrelid = $1::oid AND attnum > 0
"""


def field_of_column(name: str, attnum: int, oid: int, typmod: int) -> Field:
    """A type that has no Iceberg form goes as its text."""
    try:
        return fields.field_of_type(name, attnum, oid, typmod, {}, 0)
    except LakeError:
        return {**fields.field_of_type(name, attnum, _TEXT, -1, {}, 0), "kind": "other"}


def columns_of(relid: int) -> list[Field]:
    columns = [
        field_of_column(row["attname"], row["attnum"], row["atttypid"], row["atttypmod"])
        for row in postgres.read_latest(lambda: fields.attributes(relid))
    ]
    fields.assign_ids(columns, [], 0)
    return columns


def check_url(url: str, *, write: bool = False) -> None:
    require_access(url, write=write)
    if not url.startswith("/") and "://" not in url:
        message = f'"{url}" is neither a URL nor an absolute path'
        raise LakeError(SqlState.INVALID_PARAMETER_VALUE, message)


def _refuse_iceberg(url: str, options: dict[str, str]) -> None:
    if known_format(url, options) == "iceberg":
        raise LakeError(
            SqlState.FEATURE_NOT_SUPPORTED,
            "an Iceberg table cannot be copied by its metadata file",
            hint="Create a foreign table on server pg_lake with that path, and select from it.",
        )


def _binary(options: dict[str, str]) -> str | None:
    """How the client is told to treat the data."""
    is_text = options.get("format") != "parquet" and options.get("compression", "none") == "none"
    return None if is_text else "binary"


@hook
def plan_load(relid: str, attnums: str, url: str | None, *options: str) -> list[str | None]:
    """The members of a "load" request; "direct" if the sidecar may write the rows by itself;
    `_binary`; and the options that are left to Postgres. `url` is None for the client."""
    given = file_options.paired(options)
    native = [name for name in given if name in _LOAD_OPTIONS]
    own = {name: value for name, value in given.items() if name not in native}
    if url is not None:
        check_url(url)
    checked = file_options.for_reading(url or "", own)
    _refuse_iceberg(url or "", checked)
    columns = {field["attnum"]: field for field in columns_of(int(relid))}
    rules = postgres.read_latest(lambda: postgres.rows(_RULES, relid))
    members = {
        "url": url,
        "options": checked,
        "fields": [columns[int(attnum)] for attnum in attnums.split()],
        "defaulted": [row["attnum"] for row in rules if row["defaulted"]],
        "not_null": [row["attnum"] for row in rules if row["attnotnull"]],
    }
    is_direct = (
        catalog.find(int(relid)) and not native and not any(row["has_domain"] for row in rules)
    )
    return [json.dumps(members)[1:-1], "direct" if is_direct else None, _binary(checked), *native]


@hook
def plan_export(url: str | None, *options: str) -> list[str | None]:
    """The format, the requests' members, `_binary`, and the options that are left to Postgres."""
    given = file_options.paired(options)
    own = {name: value for name, value in given.items() if name not in _CSV_OUTPUT}
    if url is not None:
        check_url(url, write=True)
    checked = file_options.for_writing(url or "", own)
    _refuse_iceberg(url or "", checked)
    file_format, native = format_of(url or "", checked), [name for name in given if name not in own]
    if native and file_format != "csv":
        message = f'option "{native[0]}" is for format csv, not {file_format}'
        raise LakeError(SqlState.FEATURE_NOT_SUPPORTED, message)
    if url and ("*" in url or url.endswith("/")):
        message = "COPY TO writes one file, and needs its name"
        raise LakeError(SqlState.INVALID_PARAMETER_VALUE, message)
    members = json.dumps({"url": url, "options": checked})[1:-1]
    return [file_format, members, _binary(checked), *native]


@hook
def export_columns(*columns: str) -> list[str]:
    """For each column's name, type and modifier: the fields in JSON, and a writer's spec."""
    names = columns[::3]
    if not names or len(set(names)) < len(names):
        raise LakeError(
            SqlState.INVALID_PARAMETER_VALUE,
            "a Parquet file needs columns, and no two of one name",
            hint="Rename columns with AS.",
        )
    described = [
        field_of_column(name, number, int(oid), int(typmod))
        for number, (name, oid, typmod) in enumerate(
            zip(names, columns[1::3], columns[2::3], strict=True), 1
        )
    ]
    fields.assign_ids(described, [], 0)
    spec = writer_spec(cast(Definition, {"fields": described, "options": {}}))
    return [json.dumps(described), spec]


@hook
def read_options(*names: str) -> list[str]:
    """Those of a new table's options that describe the file it is loaded from."""
    return [name for name in names if name in file_options.READ_OPTIONS]


@hook
def infer_columns(url: str, *options: str) -> list[str]:
    """Each column's name and then its type."""
    check_url(url)
    checked = file_options.for_reading(url, file_options.paired(options))
    _refuse_iceberg(url, checked)
    columns = sidecar.request("infer", url=url, options=checked)
    return [part for column in columns for part in column]
