"""Where the table is in a CSV file: its delimiter, its header, and the title above that."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from typing import NamedTuple

from pglake.errors import invalid
from pglake.file_formats import Options, suffix_of
from pglake_sidecar.duck.errors import DataError
from pglake_sidecar.duck.relation_sql import file_name, literal
from pglake_sidecar.files import names, text_files
from pglake_sidecar.files.header_guess import has_values, may_be_names
from pglake_sidecar.files.listing import File, scratch_path
from pglake_sidecar.files.text_files import Dialect, Record
from pglake_sidecar.files.workspace import Workspace

_AS_POSTGRES = "delim = ',', skip = 0"


class Layout(NamedTuple):
    dialect: Dialect
    line_end: str
    #: How many records come before the data.
    skip: int
    width: int
    header: tuple[str, ...] | None
    #: Whether lines above the header were taken for a title.
    has_title: bool = False
    #: Whether the header has a space after each delimiter, which then is no part of the values.
    is_spaced: bool = False
    #: Whether rows may be short.
    is_padded: bool = False
    #: How many blank names end the header, above nothing in the first rows of a longer file.
    spare: int = 0

    def widened(self, count: int) -> "Layout":
        """With this many of the spare columns."""
        header = names.usable([*(self.header or ()), *[""] * count])
        return self._replace(width=len(header), header=tuple(header), spare=0)

    def records(self, file: File, path: str, strict: bool = False) -> Iterator[Record]:
        """Those below the header."""
        with text_files.opened(file, path) as text:
            yield from islice(text_files.records(file, text, self.dialect, strict), self.skip, None)


def _sniffed(sample: str, quoting: str, width: int, space: Workspace) -> str:
    """The plainest reading that gives a table wins. `width` is the expected one, or 0."""
    attempts = ["skip = 0", "ignore_errors = false", "ignore_errors = true"]
    with ExitStack() as resources:
        path = scratch_path(space.cache, resources)
        path.write_text(sample, encoding="utf-8")
        call = f"sniff_csv({file_name(str(path))}, {quoting}, comment = '', all_varchar = true"
        for attempt in [_AS_POSTGRES, *attempts] if width else attempts:
            with suppress(DataError):
                (found,) = space.fetch(f"SELECT Delimiter, len(Columns) n FROM {call}, {attempt})")
                if found["n"] == width if attempt == _AS_POSTGRES else found["n"] > 1:
                    return str(found["Delimiter"])
    return ","


def _delimiter(
    file: File, path: str, quoting: Dialect, columns: Sequence[str], space: Workspace
) -> str:
    _, quote, escape = quoting
    with text_files.opened(file, path) as text:
        first = text_files.sampled(text_files.bounded_lines(file, text), len)
    lines = [line.rstrip("\r\n") for line in first]
    sample, filled = "".join(f"{line}\n" for line in lines), list(filter(None, lines))
    cells = re.split(r"[;|\t]", filled[0].replace(quote, "")) if filled else []
    is_named = len(cells) > 1 and set(names.by_name(columns, names.usable(cells))) - {None}
    # A table may take only some of the columns that a header names.
    width = 0 if is_named else len(columns)
    commas_may_be_decimal = "," in sample and not re.search(r"(?<!\d),|,(?!\d)", sample)
    is_one_column = all(re.fullmatch(r"-?[\d.]+(,\d+)?", line) for line in filled[1:])
    if commas_may_be_decimal and width < 2 and is_one_column and "," not in filled[0]:
        return ";"
    # The sample may end inside a quoted value.
    sample += quote if escape == quote and sample.count(quote) % 2 else ""
    found = _sniffed(sample, f"quote = {literal(quote)}, escape = {literal(escape)}", width, space)
    if found == "," and commas_may_be_decimal and all(";" in line for line in filled):
        problem = "line 1 is ambiguous: either commas or semicolons may separate its columns"
        raise text_files.bad_file(file, problem, "Set the option delimiter.")
    return found


def _dialect(
    file: File, path: str, options: Options, columns: Sequence[str], space: Workspace
) -> Dialect:
    quote, default = options.get("quote", '"'), "\t" if suffix_of(file.url) == "tsv" else ","
    dialect = Dialect(options.get("delimiter", default), quote, options.get("escape", quote))
    if "delimiter" not in options and default == "," and options.get("auto_detect") != "false":
        dialect = dialect._replace(delimiter=_delimiter(file, path, dialect, columns, space))
    if dialect.delimiter in dialect[1:]:
        raise invalid("the delimiter must differ from the quote and the escape")
    return dialect


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _extent(cells: Sequence[str]) -> int:
    return next((number for number in range(len(cells), 0, -1) if cells[number - 1].strip()), 0)


def _row_of_names(rows: list[list[str]], columns: Sequence[str]) -> int | None:
    """The row that names the table's columns, if only shorter ones are above it."""
    above = 0
    for index, cells in enumerate(rows[:30]):
        filled = _filled(cells)
        named = sum(match is not None for match in names.by_name(columns, names.usable(cells)))
        fits = 2 * named > filled or named == len(columns)
        if filled > above and fits and (filled > 1 or len(columns) == 1 or index == len(rows) - 1):
            return index
        above = max(above, filled)
    return None


def _first_wide_row(rows: list[list[str]]) -> int:
    """The first that is no title, which fills half of the table's width at most."""
    width = max(map(_extent, rows))
    index = next((i for i, cells in enumerate(rows) if 2 * _extent(cells) > width), 0)
    # Names of groups of columns leave gaps, above the columns' own names.
    upper, lower, data = [*rows[index : index + 3], [], []][:3]
    has_gaps = _filled(upper) < _filled(lower) == width
    return index + (has_gaps and has_values(data) and not has_values(upper + lower))


def _header(
    file: File, rows: list[list[str]], options: Options, columns: Sequence[str] | None
) -> int | None:
    stated, sample = options.get("header"), rows
    if stated == "false" or not any(map(_filled, rows)):
        return None
    if options.get("auto_detect") == "false" or "skip" in options:
        if stated or options.get("auto_detect") == "false":
            return 0 if stated else None
        rows = rows[:1]
    if columns and (index := _row_of_names(rows, columns)) is not None:
        return index
    index = _first_wide_row(rows)
    is_data = has_values(rows[index])
    if is_data and may_be_names(rows[index], sample[index + 1 :], columns):
        if not stated:
            problem = "its first row is ambiguous: it may be data, or name columns by numbers"
            raise text_files.bad_file(file, problem, "Set the option header to true or false.")
        is_data = False
    if stated:
        # A row of values below a short one is more likely data than a header.
        return next(i for i, cells in enumerate(rows) if _filled(cells)) if is_data else index
    return None if columns is not None or is_data else index


def _line_end(file: File, path: str, sample: list[Record]) -> str:
    """That of the first record, which may have other ones inside a quoted value."""
    with text_files.opened(file, path) as text:
        lines = deque(islice(text, sample[1].line - 1 if len(sample) > 1 else None), 1)
    last = lines[-1] if lines else ""
    return last[len(last.rstrip("\r\n")) :] or "\n"


def find_layout(
    file: File, path: str, options: Options, columns: Sequence[str] | None, space: Workspace
) -> Layout:
    """`columns` are those of the table that the file is read for, if there is one yet."""
    dialect = _dialect(file, path, options, columns or (), space)
    skip = int(options.get("skip", 0))
    with text_files.opened(file, path) as text:
        records = islice(text_files.records(file, text, dialect), skip, None)
        sample = text_files.sampled(records, lambda record: sum(map(len, record.cells)))
        has_more = next(records, None) is not None
    line_end = options.get("new_line") or _line_end(file, path, sample)
    rows = [record.cells for record in sample]
    index = _header(file, rows, options, columns)
    if index is not None:
        cells, below = rows[index], rows[index + 1 :]
        # Blank names at the end come from a final delimiter, unless there are values below them.
        width = min(max(map(_extent, rows[index:])), len(cells)) or 1
        spare = len(cells) - width if has_more and below else 0
        header, has_title = tuple(names.usable(cells[:width])), any(map(_filled, rows[:index]))
        is_spaced = {cell.startswith(" ") for cell in cells[1 : _extent(cells)]} == {True}
        skip += index + 1 + (options.get("skip_units") == "true")
        return Layout(dialect, line_end, skip, width, header, has_title, is_spaced, spare=spare)
    first = next((cells for cells in rows if _filled(cells)), None)
    width = len(columns) if columns else len(first or ())
    return Layout(dialect, line_end, skip, width, None)
