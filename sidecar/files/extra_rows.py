"""Rows of a CSV file that may be no data: empty ones, units below the header, and totals."""

import re
from collections.abc import Iterator
from itertools import islice

from pglake_sidecar.conversation import Conversation
from pglake_sidecar.files import text_files
from pglake_sidecar.files.csv_layout import Layout
from pglake_sidecar.files.listing import File
from pglake_sidecar.files.readers import Reader
from pglake_sidecar.files.text_files import Record, bad_file

from pglake.errors import LakeError
from pglake.file_formats import Options

#: SQL raises this, and the file is then read again for the line.
EMPTY_ROW = "an empty row"

_CHUNK = 1 << 20
_TAIL_BYTES = 64 << 10
_LABEL = r"(?i:(grand )?totals?|sum|summe|gesamt(summe)?|totale|totaal|somme)[ :]*"
_TOTALS = re.compile(
    rf"""(?m)^[,;|\t" ]*(?P<label>{_LABEL})"?[,;|\t][-+,;|\t"'\s.%$€£]*\d[-+,;|\t"' \d.%$€£\xa0]*"""
    r"[,;|\s]*\Z"
)
_UNIT = re.compile(r"\D{1,20}((?<=[a-zA-Z])[23]\W?)?")
_NO_VALUE = re.compile(r"(?i)[-?.#\\]*(n[./]?a\.?|n|null|none|nil|missing|unknown|tbd)?")


def _records(file: File, path: str, layout: Layout) -> Iterator[Record]:
    with text_files.opened(file, path) as text:
        yield from islice(text_files.records(file, text, layout.dialect), layout.skip, None)


def _may_have_empty_rows(file: File, path: str, layout: Layout, talk: Conversation) -> bool:
    """A search of the bytes costs much less than a look at every column of every row."""
    if file.compression != "none" or layout.is_spaced or not layout.skip:
        return True
    row = (layout.line_end[-1] + layout.dialect.delimiter * (layout.width - 1)).encode()
    with open(path, "rb") as data:
        while len(chunk := data.read(_CHUNK)) == _CHUNK and row not in chunk:
            talk.check_cancelled()
            data.seek(-len(row), 1)
    return row in chunk


def _is_from_spreadsheet(file: File, path: str, layout: Layout) -> bool:
    """Whether the file has something that COPY TO never writes."""
    with text_files.bytes_of(file, path) as data:
        has_mark = data.read(3) == "\ufeff".encode()
    if has_mark or layout.skip > bool(layout.header) or layout.is_spaced or layout.line_end != "\n":
        return True
    sample = text_files.sampled(_records(file, path, layout), lambda row: sum(map(len, row.cells)))
    return any(len(row.cells) < layout.width for row in sample)


def with_empty_rows_settled(
    file: File, path: str, is_copy: bool, reader: Reader, options: Options, talk: Conversation
) -> Reader:
    """A spreadsheet's empty row and a row of nulls are both only delimiters."""
    if reader.layout is None or reader.condition == "true":
        return reader
    is_padded = options.get("null_padding") == "true"
    if not is_padded and not _may_have_empty_rows(file, path, reader.layout, talk):
        return reader._replace(condition="true")
    was_untidy = is_copy and "encoding" not in options
    if (
        "keep_empty_rows" in options
        or was_untidy
        or _is_from_spreadsheet(file, path, reader.layout)
    ):
        return reader
    if reader.layout.header is None:
        return reader._replace(condition="true")
    return reader._replace(condition=f"if({reader.condition}, true, error('{EMPTY_ROW}'))")


def empty_row_error(file: File, path: str, layout: Layout) -> LakeError | None:
    for line, cells in _records(file, path, layout):
        if cells and not any(cells):
            problem = f"line {line} is ambiguous: it may be an empty row, or a row of nulls"
            hint = "Set the option keep_empty_rows to false to skip such rows, or to true."
            return bad_file(file, problem, hint)
    return None


def totals_at_end(file: File, path: str) -> tuple[str, int] | None:
    """The label of a last row that has one and numbers, and the bytes from there to the end."""
    tail = b""
    with text_files.bytes_of(file, path) as data:
        if data.seekable():
            data.seek(max(data.size() - _TAIL_BYTES, 0))
        while chunk := data.read(_CHUNK):
            tail = (tail + chunk)[-_TAIL_BYTES:]
    lines = tail.decode(errors="surrogateescape").splitlines(keepends=True)
    filled = (
        number for number in reversed(range(1, len(lines))) if lines[number].strip(",;|\t\r\n ")
    )
    end = "".join(lines[next(filled, len(lines)) :])
    found = _TOTALS.match(end)
    return (found["label"].strip(), len(end.encode(errors="surrogateescape"))) if found else None


def check_totals(file: File, path: str, layout: Layout | None, options: Options) -> None:
    """A label that an earlier row has too is data."""
    if not (layout and layout.header) or "skip_totals" in options:
        return
    with text_files.opened(file, path):  # reports a damaged file
        totals = totals_at_end(file, path)
    if totals is None:
        return
    rows = (record for record in _records(file, path, layout) if any(record.cells))
    for number, (line, cells) in enumerate(rows):
        if totals[0] in map(str.strip, cells):
            if number > 1 and next(rows, None) is None:
                hint = "Set the option skip_totals to true to leave it out, or to false to load it."
                raise bad_file(file, f"line {line} looks like a row of totals", hint)
            return


def check_units(file: File, path: str, layout: Layout, numbers: list[int]) -> None:
    """`numbers` are the columns that are numbers but for the first row."""
    rows = list(islice(_records(file, path, layout), 3))
    if len(rows) < 3:
        return
    line, cells = rows[0]
    texts = [cell.strip() for position, cell in enumerate(cells) if position in numbers]
    units = [text for text in texts if not _NO_VALUE.fullmatch(text)]
    if units and all(map(_UNIT.fullmatch, units)):
        hint = "Set the option skip_units to true to leave it out, or to false to load it."
        raise bad_file(file, f'line {line} looks like a row of units, such as "{units[0]}"', hint)
