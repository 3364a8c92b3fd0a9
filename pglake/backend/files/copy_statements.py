"""Plans COPY with files, and CREATE TABLE with load_from, for sql/hooks/copy/."""

import json
from collections.abc import Container, Sequence

from pglake.backend.access.privileges import require_access
from pglake.backend.columns import inputs, stored_forms
from pglake.backend.columns.file_columns import columns_of, declarations, field_of_column
from pglake.backend.columns.names import column_names
from pglake.backend.files import file_options
from pglake.backend.runtime import postgres, sidecar
from pglake.backend.tables.options import boolean
from pglake.errors import LakeError, SqlState, invalid, unsupported
from pglake.file_formats import compression_of, folder_format, format_of, known_format
from pglake.geometry import is_spatial

#: Postgres's own COPY acts on these.
_LOAD_OPTIONS = {"freeze", "on_error", "log_verbosity", "reject_limit"}
_CSV_OUTPUT = {"header", "delimiter", "quote", "escape", "null", "force_quote", "encoding"}
_SOURCES = {"load_from", "definition_from"}

_SELECT = """
SELECT format('SELECT %s FROM %s %I.%I',
              (SELECT string_agg(quote_ident(attname), ', ' ORDER BY place)
               FROM unnest($2::int2[]) WITH ORDINALITY listed (attnum, place)
               JOIN pg_attribute USING (attnum) WHERE attrelid = c.oid),
              CASE WHEN relkind <> 'p' THEN 'ONLY' END, nspname, relname)
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1::oid
"""


def check_url(url: str, *, write: bool = False) -> None:
    require_access(url, write=write)
    if not url.startswith("/") and "://" not in url:
        raise invalid(f'"{url}" is neither a URL nor an absolute path')


def _checked(url: str | None, given: dict[str, str], *, write: bool = False) -> dict[str, str]:
    """The options, for a file that the caller may use. `url` is None for the client."""
    if url is not None:
        check_url(url, write=write)
    checked = (file_options.for_writing if write else file_options.for_reading)(url or "", given)
    if known_format(url or "", checked) == "iceberg":
        raise unsupported(
            "an Iceberg table cannot be copied by its metadata file",
            hint="Create a foreign table on server pg_lake with that path, and select from it.",
        )
    if checked.get("format") == "delta" and (write or url is None):
        raise unsupported("a Delta table can only be read, from the URL or path of its folder")
    return checked


def _plan(**members: Sequence[str | None]) -> list[str]:
    """For `reply_strings` in C. Unescaped, since a SQL_ASCII database cannot read escapes."""
    present = {key: list(filter(None, texts)) for key, texts in members.items()}
    return [json.dumps(present, ensure_ascii=False)]


class _Copy:
    """A statement as `plan_copy` in C describes it."""

    def __init__(self, arguments: Sequence[str], native: set[str], *, write: bool) -> None:
        url, is_program, self.spool, relid, attnums, is_listed, *options = arguments
        if is_program:
            raise unsupported("COPY with PROGRAM does not support this format or these options")
        self.url: str | None = url
        self.relid, self.attnums = int(relid), file_options.numbers_in(attnums)
        self.is_listed = bool(is_listed)
        given = file_options.paired(options)
        #: The options that Postgres's own COPY acts on.
        self.native = {name: value for name, value in given.items() if name in native}
        own = {name: value for name, value in given.items() if name not in native}
        self.options = _checked(url, own, write=write)

    def plan(self, request: dict[str, object], **more: Sequence[str | None]) -> list[str]:
        members = json.dumps({"url": self.url, "options": self.options, **request})[1:-1]
        is_packed = self.options.get("compression", "none") != "none"
        binary = ["yes"] if is_packed or self.options.get("format") == "parquet" else []
        return _plan(members=[members], native=list(self.native), binary=binary, **more)


def plan_load(*arguments: str) -> list[str]:
    copy = _Copy(arguments, _LOAD_OPTIONS, write=False)
    if not copy.attnums:
        raise invalid("the table has no columns to load a file into")
    columns = {field["attnum"]: field for field in columns_of(copy.relid)}
    request: dict[str, object] = {
        "fields": [columns[attnum] for attnum in copy.attnums],
        "listed": copy.is_listed,
    }
    if copy.url is None:
        request["spool"] = copy.spool
    return copy.plan(request)


def _folder_members(copy: _Copy) -> dict[str, object]:
    """What a request says of an export to many files. Makes the URL that of a folder."""
    if not copy.options.keys() & {"partition_by", "file_size_bytes"}:
        if "overwrite" in copy.options:
            raise invalid('option "overwrite" needs partition_by or file_size_bytes')
        if copy.url and ("*" in copy.url or copy.url.endswith("/")):
            hint = "To write a folder of files, set partition_by or file_size_bytes."
            raise invalid("COPY TO writes one file, and needs its name", hint=hint)
        return {}
    if not copy.url or "*" in copy.url:
        raise invalid("COPY TO with partition_by or file_size_bytes needs the name of a folder")
    if "encoding" in copy.native:
        raise unsupported("COPY TO writes a folder of files only in UTF-8")
    name = copy.url.rstrip("/")
    copy.options["format"] = file_format = folder_format(name, copy.options)
    default = "snappy" if file_format == "parquet" else "none"
    copy.options["compression"] = compression_of(name, copy.options, default)
    copy.url = f"{name}/"
    sidecar.request("check_export_folder", url=copy.url, options=copy.options)
    listed = copy.options.get("partition_by")
    return {"partition_by": [] if listed is None else column_names(listed)}


def plan_export(*arguments: str) -> list[str]:
    copy = _Copy(arguments, _CSV_OUTPUT, write=True)
    folder = _folder_members(copy)
    file_format = format_of(copy.url or "", copy.options)
    if copy.native and file_format != "csv":
        raise unsupported(f'option "{min(copy.native)}" is for format csv, not {file_format}')
    # A table goes as a query, so that privileges, row security and pushdown work as for one.
    query = postgres.read_latest(lambda: postgres.value(_SELECT, copy.relid, copy.attnums))
    csv = {**copy.native, "header": boolean(copy.native.get("header", "false"))}
    return copy.plan(
        {"spool": copy.spool, "csv": csv, **folder},
        format=[file_format],
        query=[query],
        # The sidecar finds the partition columns by it.
        needs_header=["yes" if folder and file_format == "csv" else None],
    )


def export_columns(*columns: str) -> list[str]:
    """For each column's name, type and modifier: the fields in JSON, and a writer's spec."""
    names = columns[::3]
    if not names or len(set(names)) < len(names):
        raise invalid(
            "a Parquet file needs columns, and no two of one name",
            hint="Rename columns with AS.",
        )
    described = [
        field_of_column(name, number, int(oid), int(typmod))
        for number, (name, oid, typmod) in enumerate(
            zip(names, columns[1::3], columns[2::3], strict=True), 1
        )
    ]
    described, spec = inputs.layout(described)
    return [json.dumps(described), spec]


def infer_columns(url: str, options: dict[str, str]) -> list[tuple[str, str]]:
    """Each column's name and type."""
    columns = sidecar.request("infer", url=url, options=_checked(url, options))
    return [
        (name, stored_forms.spatial_type(found) or "text" if is_spatial(found) else found)
        for name, found in columns
    ]


def _among(options: Sequence[str], names: Container[str]) -> list[str]:
    pairs = zip(options[::2], options[1::2], strict=True)
    return [part for pair in pairs if pair[0] in names for part in pair]


def plan_table(is_new: str, lacks_columns: str, *options: str) -> list[str]:
    """Tells the options that are about the file from those of the table."""
    sources = _among(options, _SOURCES)
    if len(sources) > 2:
        raise LakeError(SqlState.SYNTAX_ERROR, "only one load_from or definition_from may be given")
    source, url = sources
    if source == "definition_from" and not lacks_columns:
        message = "definition_from needs an empty column list"
        raise LakeError(SqlState.INVALID_TABLE_DEFINITION, message)
    reading = file_options.paired(_among(options, file_options.READ_OPTIONS))
    if is_new:
        check_url(url)
    return _plan(
        taken=[source, *reading],
        reading=list(reading),
        columns=[declarations(infer_columns(url, reading))] if is_new and lacks_columns else [],
        load_from=[url] if is_new and source == "load_from" else [],
    )
