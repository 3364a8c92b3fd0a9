"""Compresses the CSV or JSON lines that Postgres has written, or divides them into files."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pglake.file_formats import Options
from pglake.protocol import Request
from pglake_sidecar.copy.export_folders import FolderExport, key_positions
from pglake_sidecar.duck.errors import lake_errors
from pglake_sidecar.files import json_values
from pglake_sidecar.files.as_text import pointer
from pglake_sidecar.files.empty_rows import mark_rows_of_nulls
from pglake_sidecar.files.listing import scratch_path
from pglake_sidecar.pending.fitting import bytes_of
from pglake_sidecar.services import Services
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.work import Work

_CHUNK = 8 << 20
_LINE_END = ord("\n")
_LINES = pa.schema({"line": pa.string()})
_SUFFIXES = {"none": "", "gzip": ".gz", "zstd": ".zst"}

#: Lines, and the text of their partition columns.
_Rows = tuple[pa.Array, list[pa.Array]]


def compress(source: Path, target: Path, compression: str, work: Work) -> None:
    with source.open("rb") as plain, pa.output_stream(target, compression) as packed:
        while chunk := plain.read(1 << 20):
            work.check_cancelled()
            packed.write(chunk)


def _ends(data: bytes, csv: Options | None, *, of_cells: bool) -> np.ndarray:
    """The position after each whole row, or after each cell of those rows."""
    if csv and (escape := csv.get("escape", "").encode()) not in (b"", _quote(csv).encode()):
        data = data.replace(escape * 2, b"\0\0").replace(escape + _quote(csv).encode(), b"\0\0")
    codes = np.frombuffer(data, np.uint8)
    is_end = codes == _LINE_END
    if csv:
        if of_cells:
            is_end |= codes == ord(csv.get("delimiter", ","))
        is_end &= ~np.logical_xor.accumulate(codes == ord(_quote(csv)))
    ends = np.flatnonzero(is_end)
    rows = np.flatnonzero(codes[ends] == _LINE_END)
    return ends[: rows[-1] + 1 if len(rows) else 0] + 1


def _quote(csv: Options) -> str:
    return csv.get("quote", '"')


def _pieces(file: BinaryIO, csv: Options | None, *, of_cells: bool) -> Iterator[pa.Array]:
    """Whole rows, or their cells, each with the character that ends it."""
    data = b""
    while chunk := file.read(max(_CHUNK, len(data))):
        data += chunk
        if len(ends := _ends(data, csv, of_cells=of_cells)):
            offsets = pa.py_buffer(np.append(0, ends).astype(np.int32))
            yield pa.StringArray.from_buffers(len(ends), offsets, pa.py_buffer(data))
            data = data[ends[-1] :]


def _value(cells: pa.Array, csv: Options) -> pa.Array:
    """Each distinct cell is read once."""
    quote, distinct = _quote(csv), cells.dictionary_encode()
    escape = csv.get("escape", quote)

    def value(cell: str) -> str | None:
        if not cell.startswith(quote):
            return None if cell == csv.get("null", "") else cell
        parts = cell[1:-1].split(escape * 2)
        return escape.join(part.replace(escape + quote, quote) for part in parts)

    values = pa.array(map(value, distinct.dictionary.to_pylist()), pa.string())
    return values.take(distinct.indices)


def _without(cells: pa.Array, width: int, positions: list[int], csv: Options) -> _Rows:
    """The rows without the columns at these positions, and the values of those."""
    bare = pc.binary_slice(cells.view(pa.binary()), 0, -1).view(pa.string())
    columns = [bare.take(np.arange(at, len(bare), width)) for at in range(width)]
    kept = [column for at, column in enumerate(columns) if at not in positions]
    rows = pc.binary_join_element_wise(*kept, csv.get("delimiter", ","))
    return pc.binary_join_element_wise(rows, "\n", ""), [
        _value(columns[at], csv) for at in positions
    ]


def _json_keys(
    lines: pa.Array, names: list[str], database: duckdb.DuckDBPyConnection
) -> list[pa.Array]:
    members = f"json_extract({json_values.protected('line')}, [{', '.join(map(pointer, names))}])"
    values = [json_values.plain(f"nullif(members[{n + 1}], 'null')") for n in range(len(names))]
    with lake_errors(), database.cursor() as cursor:
        cursor.register("lines", pa.table({"line": lines, "place": np.arange(len(lines))}))
        source = f"(SELECT {members} AS members, place FROM lines)"
        found = cursor.sql(f"SELECT {', '.join(values)} FROM {source} ORDER BY place")
        return [column.combine_chunks() for column in found.to_arrow_table().columns]


def _csv_rows(file: BinaryIO, request: Request) -> Iterator[_Rows]:
    """The first is the header."""
    csv, names = request["csv"], list[str]()
    if not request["partition_by"]:
        yield from ((rows, []) for rows in _pieces(file, csv, of_cells=False))
    for cells in _pieces(file, csv, of_cells=True):
        if not names:
            width = pc.index(pc.ends_with(cells, "\n"), True).as_py() + 1
            names = _value(pc.utf8_slice_codeunits(cells[:width], 0, -1), csv).to_pylist()
        yield _without(cells, len(names), key_positions(request, names), csv)


def _json_rows(file: BinaryIO, request: Request, services: Services) -> Iterator[_Rows]:
    for lines in _pieces(file, None, of_cells=False):
        if names := request["partition_by"]:
            key_positions(request, list(json.loads(lines[0].as_py(), parse_int=str)))
        yield lines, _json_keys(lines, names, services.engine.database) if names else []


def export_text(request: Request, services: Services, backend: Backend) -> None:
    """From the spool to a folder."""
    file_format, compression = request["options"]["format"], request["options"]["compression"]
    header = b""

    def write(rows: pa.Table, path: Path) -> None:
        with path.open("wb") as plain:
            plain.write(header if request["csv"]["header"] == "true" else b"")
            plain.writelines(bytes_of(lines).data for lines in rows["line"].chunks if len(lines))
        mark_rows_of_nulls(path, request["csv"], services.cache)
        if compression != "none":
            with ExitStack() as own:
                packed = scratch_path(services.cache, own)
                compress(path, packed, compression, backend.work)
                shutil.move(packed, path)

    with ExitStack() as resources, open(request["spool"], "rb") as file:
        folder = FolderExport(_LINES, request, services, backend, resources)
        is_csv = file_format == "csv"
        for lines, keys in (
            _csv_rows(file, request) if is_csv else _json_rows(file, request, services)
        ):
            backend.work.check_cancelled()
            if is_csv and not header:
                header, lines, keys = lines[0].as_py().encode(), lines[1:], [k[1:] for k in keys]
            folder.add(pa.record_batch([lines], schema=_LINES), keys)
        folder.finish(write, file_format + _SUFFIXES[compression])
