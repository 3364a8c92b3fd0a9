"""Reads the text of a file, for the little that DuckDB cannot tell: its layout, and its lines."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple, TextIO, TypeVar

import pyarrow as pa

from pglake.errors import LakeError
from pglake_sidecar.files.listing import File

Row = TypeVar("Row")

_BAD_FILE_FORMAT = "22P04"

LONGEST_ROW = 16 << 20
_MOST_CELLS = 16_384
_SAMPLED_ROWS = 200

csv.field_size_limit(2 * LONGEST_ROW)


class Dialect(NamedTuple):
    delimiter: str
    quote: str
    escape: str


class Record(NamedTuple):
    #: The line on which it starts.
    line: int
    cells: list[str]


def bad_file(file: File, problem: str, hint: str = "", detail: str = "") -> LakeError:
    message = f"could not read {file.title}: {problem}"
    return LakeError(_BAD_FILE_FORMAT, message, detail=detail, hint=hint)


@contextmanager
def opened(file: File, path: str, encoding: str = "utf-8-sig") -> Iterator[TextIO]:
    data = pa.input_stream(path, None if file.compression == "none" else file.compression)
    try:
        with io.TextIOWrapper(data, encoding, newline="") as text:
            yield text
    except UnicodeError as error:
        problem = f"it is not text in {encoding.removesuffix('-sig')}"
        hint = "If it is compressed, set the option compression."
        if file.format == "csv":
            encodings = "such as 'win1252' or 'utf-16', or 'latin1', which takes any bytes"
            hint = f"Set the option encoding, {encodings}. {hint}"
        raise bad_file(file, problem, hint, str(error)) from None
    except OSError as error:
        if error.errno:
            raise
        hint = "Check the option compression."
        raise bad_file(file, f"it is not valid {file.compression}", hint, str(error)) from None


def _too_long(file: File, line: int) -> LakeError:
    return bad_file(file, f"the row on line {line} is longer than {LONGEST_ROW >> 20} MB")


def bounded_lines(file: File, text: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(LONGEST_ROW + 1), ""), 1):
        if len(line) > LONGEST_ROW:
            raise _too_long(file, number)
        yield line


def records(file: File, text: TextIO, dialect: Dialect, strict: bool = False) -> Iterator[Record]:
    doubles = dialect.escape == dialect.quote
    line, length = 1, 0

    def lines() -> Iterator[str]:
        nonlocal length
        for each in bounded_lines(file, text):
            if (length := length + len(each)) > LONGEST_ROW:
                raise _too_long(file, line)
            yield each

    reader = csv.reader(
        lines(),
        delimiter=dialect.delimiter,
        quotechar=dialect.quote,
        escapechar=None if doubles else dialect.escape,
        doublequote=doubles,
        strict=strict,
    )
    try:
        for cells in reader:
            if len(cells) > _MOST_CELLS:
                raise bad_file(file, f"line {line} has more than {_MOST_CELLS} columns")
            yield Record(line, cells)
            line, length = reader.line_num + 1, 0
    except csv.Error:
        hint = "Check the options quote and escape."
        raise bad_file(file, f"a quoted value on line {line} does not end properly", hint) from None


def sampled(rows: Iterable[Row], length_of: Callable[[Row], int]) -> list[Row]:
    """The first ones; fewer if they are long, but a header and a row at least."""
    sample: list[Row] = []
    length = 0
    for row in islice(rows, _SAMPLED_ROWS):
        sample.append(row)
        if (length := length + length_of(row)) > LONGEST_ROW // 4 and len(sample) > 1:
            break
    return sample
