"""Rows of only delimiters: a spreadsheet's empty rows, or a database's rows of nulls.

Below a header they are taken for the former. So that an export can be loaded again without loss,
one that has such rows gets quotes around its first name alone, which nothing else writes.
"""

import mmap
import re
import shutil
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from pathlib import Path

from pglake.file_formats import Options
from pglake_sidecar.cache.file_cache import FileCache
from pglake_sidecar.files import text_files
from pglake_sidecar.files.csv_layout import Layout
from pglake_sidecar.files.diagnosis import explained
from pglake_sidecar.files.listing import File, scratch_path
from pglake_sidecar.files.readers import Reader
from pglake_sidecar.files.workspace import Workspace
from pglake_sidecar.lru import Lru

_CHUNK = 1 << 20

_counts: Lru[Hashable, int] = Lru(100_000)


def _bare_name(delimiter: str, quote: str) -> str:
    return rf"[^{re.escape(delimiter + quote)}\r\n]+"


def mark_rows_of_nulls(path: Path, options: Options, cache: FileCache) -> None:
    """In a file that Postgres's COPY has written with these options."""
    if options.get("header") != "true" or options.get("null"):
        return
    delimiter, quote = options.get("delimiter", ","), options.get("quote", '"')
    name, between = _bare_name(delimiter, quote), re.escape(delimiter)
    with ExitStack() as resources:
        plain = resources.enter_context(path.open("rb"))
        data = resources.enter_context(mmap.mmap(plain.fileno(), 0, prot=mmap.PROT_READ))
        first = re.match(f"{name}(?={between}{name})".encode(), data)
        if first and re.search(f"\n{between}{between}*\n".encode(), data):
            with (copy := scratch_path(cache, resources)).open("wb") as marked:
                marked.write(quote.encode() + plain.read(first.end()) + quote.encode())
                shutil.copyfileobj(plain, marked)
            shutil.move(copy, path)


def _are_nulls(file: File, path: str, layout: Layout) -> bool:
    """Whether the file may be an export: it has the mark, or no header and no blank line."""
    if layout.line_end != "\n" or layout.skip > bool(layout.header):
        return False
    if not layout.header:
        rows = text_files.sampled(layout.records(file, path), lambda r: sum(map(len, r.cells)))
        return all(row.cells for row in rows)
    delimiter, quote, _ = layout.dialect
    name, between, around = _bare_name(delimiter, quote), re.escape(delimiter), re.escape(quote)
    with text_files.opened(file, path) as text:
        return bool(re.match(f"{around}{name}{around}{between}{name}", text.readline()))


def may_have_any(
    file: File, path: str, layout: Layout, check_cancelled: Callable[[], None]
) -> bool:
    """A search of the bytes costs much less than a look at every column of every row."""
    if file.compression != "none" or layout.is_padded or not layout.skip:
        return True
    row = (layout.line_end[-1] + layout.dialect.delimiter * (layout.width - 1)).encode()
    with open(path, "rb") as data:
        while len(chunk := data.read(_CHUNK)) == _CHUNK and row not in chunk:
            check_cancelled()
            data.seek(-len(row), 1)
    return row in chunk


def settled(file: File, path: str, reader: Reader, options: Options) -> Reader:
    """Without its condition, if such rows are to be kept."""
    if reader.layout and "keep_empty_rows" not in options and _are_nulls(file, path, reader.layout):
        return reader._replace(condition="true")
    return reader


def count(file: File, path: str, reader: Reader, space: Workspace) -> int:
    """Of the rows that the reader skips. It is taken once for each version of a file."""
    if reader.layout is None or reader.condition == "true":
        return 0
    if (known := _counts.get(key := (file.url, file.version, reader))) is not None:
        return known
    if not may_have_any(file, path, reader.layout, space.work.check_cancelled):
        return _counts.put(key, 0)
    sql = f"SELECT count(*) AS empty FROM {reader.source([path])} WHERE NOT {reader.condition}"
    with explained(file, path, reader):
        return _counts.put(key, space.fetch(sql)[0]["empty"])


def notice(skipped: int) -> str:
    return f"skipped {skipped} empty rows; keep_empty_rows loads them as nulls"
