"""How DuckDB reads one file of each format, and what columns it then has."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import duckdb

from pglake.file_formats import Options
from pglake_sidecar.duck.errors import DataError
from pglake_sidecar.duck.relation_sql import file_name, literal
from pglake_sidecar.files import json_values, names, text_files
from pglake_sidecar.files.as_text import Value, pointer
from pglake_sidecar.files.csv_layout import Layout, find_layout
from pglake_sidecar.files.geoparquet import Spatial, spatial_columns
from pglake_sidecar.files.listing import File
from pglake_sidecar.files.text_files import LONGEST_ROW
from pglake_sidecar.files.workspace import Workspace

_MOST_COLUMNS = 1600
#: Every source has this column: the file's position among those read together.
FILE_INDEX = "file_number"

_parsed_type = lru_cache(1024)(duckdb.dtype)


class Reader(NamedTuple):
    """Files with equal readers can be read together."""

    #: The SQL before and after the list of files.
    opening: str
    closing: str
    #: Empty if the file's columns have no names.
    names: tuple[str, ...]
    types: tuple[str, ...]
    #: True of the rows that count.
    condition: str = "true"
    layout: Layout | None = None
    #: Whether a Parquet file's statistics show an infinite date or timestamp.
    has_infinity: bool = False
    #: False if `opening` is all of the SQL, for one file.
    names_files: bool = True
    #: For each column, if any is a geometry.
    spatial: tuple[Spatial | None, ...] = ()

    def source(self, paths: Sequence[str]) -> str:
        """A relation with the columns that `value` names."""
        files = f"[{', '.join(map(file_name, paths))}]" if self.names_files else ""
        if self.layout:
            types = (f"p{n}: '{name}'" for n, name in enumerate(self.types or ["VARCHAR"]))
            files += f", columns = {{{', '.join(types)}}}"
        return f"({self.opening}{files}{self.closing})"

    def value(self, position: int) -> Value:
        srid = spatial.srid if self.spatial and (spatial := self.spatial[position]) else 0
        return Value(f"a{position}", _parsed_type(self.types[position]), srid)


def _select(values: Sequence[str]) -> str:
    columns = [f"{value} AS a{position}" for position, value in enumerate(values)]
    return f"SELECT {', '.join([*columns, f'file_index::BIGINT AS {FILE_INDEX}'])} FROM"


def _parquet(path: str, space: Workspace) -> Reader:
    options = ", hive_partitioning = false)"
    found, types = zip(*space.describe(f"read_parquet({file_name(path)}{options}"), strict=True)
    aliases = [f"p{position}" for position in range(len(found))]
    closing = f"{options} AS file({', '.join(aliases)})"
    reader = Reader(f"{_select(aliases)} read_parquet(", closing, tuple(names.usable(found)), types)
    if any(name.startswith("GEOMETRY") for name in types):
        reader = reader._replace(spatial=tuple(map(spatial_columns(path, space).get, found)))
    infinite = f"""FROM parquet_metadata({file_name(path)}) WHERE type IN ('INT32', 'INT64')
                   AND (stats_min_value = '-infinity' OR stats_max_value = 'infinity') LIMIT 1"""
    has_moments = any("DATE" in name or "TIMESTAMP" in name for name in types)
    return reader._replace(has_infinity=has_moments and bool(space.fetch(f"SELECT 1 {infinite}")))


def _csv(
    file: File, path: str, options: Options, columns: Sequence[str] | None, space: Workspace
) -> Reader:
    layout = find_layout(file, path, options, columns, space)
    layout = layout._replace(is_padded=options.get("null_padding") == "true")
    if layout.spare:
        wide = _csv_reader(file, layout.widened(layout.spare), options)
        used = (
            f"if(trim(a{at}) <> '', {at + 1}, 0)" for at in range(layout.width, len(wide.types))
        )
        query = f"SELECT max(greatest({', '.join(used)})) AS width FROM {wide.source([path])}"
        # Rows that lack the final delimiter have nothing there.
        with suppress(DataError):
            layout = layout.widened(max((space.fetch(query)[0]["width"] or 0) - layout.width, 0))
    return _csv_reader(file, layout, options)


def _csv_reader(file: File, layout: Layout, options: Options) -> Reader:
    pads = str(layout.is_padded).lower()
    cells = [f"p{position}" for position in range(max(layout.width, 1))]
    if layout.is_spaced:
        cells[1:] = [f"if({p} = ' ', NULL, regexp_replace({p}, '^ ', ''))" for p in cells[1:]]
    delimiter, quote, escape = map(literal, layout.dialect)
    line_end = layout.line_end.encode("unicode_escape").decode()
    closing = f""", auto_detect = false, header = false, hive_partitioning = false,
        skip = {layout.skip},
        delim = {delimiter}, quote = {quote}, escape = {escape}, new_line = '{line_end}',
        comment = '', nullstr = {literal(options.get("null", ""))}, allow_quoted_nulls = false,
        null_padding = {pads}, parallel = NOT {pads}, compression = '{file.compression}',
        max_line_size = {LONGEST_ROW}, buffer_size = {2 * LONGEST_ROW})"""
    condition = "true"
    if layout.width > 1 and options.get("keep_empty_rows") != "true" and not options.get("null"):
        condition = f"({' OR '.join(f'a{n} IS NOT NULL' for n in range(layout.width))})"
    types = ("VARCHAR",) * layout.width
    return Reader(
        f"{_select(cells)} read_csv(", closing, layout.header or (), types, condition, layout
    )


def json_options(file: File, options: Options) -> str:
    size = max(int(options.get("maximum_object_size", 0)), LONGEST_ROW)
    compression = file.compression.replace("none", "uncompressed")
    return f""", format = 'auto', hive_partitioning = false, compression = '{compression}',
        maximum_object_size = {size}"""


def _json(file: File, path: str, options: Options, space: Workspace) -> Reader:
    closing = f"{json_options(file, options)})"
    keys = "CASE WHEN json_type(json) = 'OBJECT' THEN json_keys(json) ELSE [NULL] END"
    rows = space.fetch(
        f"""SELECT key FROM (SELECT unnest(keys) AS key, generate_subscripts(keys, 1) AS place FROM
            (SELECT DISTINCT {keys} AS keys FROM read_json_objects({file_name(path)}{closing}))
            GROUP BY key ORDER BY max(place), key LIMIT {_MOST_COLUMNS + 1}"""
    )
    found = [row["key"] for row in rows]
    if None in found or len(found) > _MOST_COLUMNS:
        problem = f"its rows must be JSON objects, with at most {_MOST_COLUMNS} keys among them"
        raise text_files.bad_file(file, problem)
    pointers = f"[{', '.join(map(pointer, found or ['']))}]"
    members = f"json_extract({json_values.protected('json')}, {pointers}) AS members"
    values = [f"nullif(members[{number}], 'null')" for number in range(1, len(found) + 1)]
    opening = f"{_select(values)} (SELECT {members}, file_index FROM read_json_objects("
    return Reader(opening, f"{closing})", tuple(names.usable(found)), ("JSON",) * len(found))


def reader_of(
    file: File, path: str, options: Options, columns: Sequence[str] | None, space: Workspace
) -> Reader:
    if file.format == "csv":
        return _csv(file, path, options, columns, space)
    return _json(file, path, options, space) if file.format == "json" else _parquet(path, space)
