"""Finds the line to blame, by reading a file again once something has gone wrong."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from pglake.errors import LakeError
from pglake.protocol import Field
from pglake_sidecar.duck.errors import DataError, ReadError
from pglake_sidecar.duck.relation_sql import literal
from pglake_sidecar.files import json_values, problems, text_files
from pglake_sidecar.files.header_guess import has_values
from pglake_sidecar.files.listing import File
from pglake_sidecar.files.readers import Reader
from pglake_sidecar.files.reading import Reading
from pglake_sidecar.files.text_files import Record, bad_file
from pglake_sidecar.files.workspace import Workspace

_MALFORMED = re.compile(
    r"CSV Error|The CSV Parser|Malformed JSON|\"maximum_object_size|.*(GZIP|zstd)"
)
_HEADER_HINT = "If the first line is a header, set the option header to true."
_UNITS_HINT = "If that line gives the columns' units, set the option skip_units to true."


def _data(file: File, path: str, reader: Reader, strict: bool = False) -> Iterator[Record]:
    """The records that become rows."""
    assert reader.layout is not None
    for record in reader.layout.records(file, path, strict):
        is_kept = reader.condition == "true" and (record.cells or reader.layout.width == 1)
        if is_kept or any(record.cells):
            yield record


def place_of(reading: Reading, row: int) -> str:
    """Rows count from 0."""
    file, path, plan = reading
    line = None
    if plan.reader.layout:
        line = next((r.line for r in islice(_data(file, path, plan.reader), row, None)), None)
    elif file.format == "json":
        with text_files.opened(file, path) as text:
            starts = (number for number, each in enumerate(text, 1) if each.startswith("{"))
            line = next(islice(starts, row, None), None)
    return f"{file.title}, line {line}" if line else f"{file.title}, row {row + 1}"


def hint_for(reading: Reading, row: int) -> str:
    file, path, plan = reading
    first = islice(_data(file, path, plan.reader), 1) if row == 0 and plan.reader.layout else ()
    if all(has_values(record.cells) for record in first):
        return ""
    return _UNITS_HINT if plan.reader.names else _HEADER_HINT


def _malformed_csv(file: File, path: str, reader: Reader) -> LakeError | None:
    assert reader.layout is not None
    width = len(reader.types)
    for line, cells in _data(file, path, reader, strict=True):
        if any(cells[width:]) or (len(cells) < width and not reader.layout.is_padded):
            hint = "Check the options delimiter, skip and header; null_padding allows short rows."
            return bad_file(file, f"line {line} has {len(cells)} columns instead of {width}", hint)
    return None


def _malformed(file: File, path: str, reader: Reader | None, error: LakeError) -> LakeError:
    if reader and reader.layout and (found := _malformed_csv(file, path, reader)):
        return found
    reason = (error.detail or error.message).replace(f' in file "{path}"', "")
    reason = reason.replace(path, "the file").partition("\n")[0]
    if reason.startswith("The CSV Parser"):
        return bad_file(file, "its lines do not all end alike", "Save it again with one kind.")
    if file.format == "json" and (line := re.search(r"in (?:line|record/value) (\d+)", reason)):
        return bad_file(file, f"it is not valid JSON near line {line[1]}", detail=reason)
    return bad_file(file, f"it is not valid {file.format}", detail=reason)


def is_malformed(error: object) -> bool:
    is_syntax = isinstance(error, DataError) and bool(_MALFORMED.match(error.message))
    return is_syntax or isinstance(error, ReadError)


@contextmanager
def explained(file: File, path: str, reader: Reader | None) -> Iterator[None]:
    """Reports damage to the file by its own name and line."""
    try:
        yield
    except (DataError, ReadError) as error:
        if problems.raised(error):
            raise
        raise _malformed(file, path, reader, error) from None


def check_files(readings: Sequence[Reading], space: Workspace) -> None:
    """Raises the error of the first file that is malformed."""
    for reading in readings:
        with explained(reading.file, reading.path, reading.plan.reader):
            rows = f"{reading.source} WHERE {reading.plan.reader.condition}"
            space.fetch(f"SELECT max(hash(COLUMNS(*))) FROM {rows}")


def find_row(reading: Reading, test: str, shown: str, space: Workspace) -> tuple[int, str] | None:
    """The first row that passes the test, and the value of `shown` there."""
    reader = reading.plan.reader
    numbered = f"""SELECT *, row_number() OVER () - 1 AS row
                   FROM {reading.source} WHERE {reader.condition}"""
    with explained(reading.file, reading.path, reader):
        found = space.fetch(f"SELECT row, {shown} AS text FROM ({numbered}) WHERE {test} LIMIT 1")
    return (found[0]["row"], found[0]["text"]) if found else None


def bad_value(
    problem: problems.Problem, readings: Sequence[Reading], field: Field, space: Workspace
) -> LakeError | None:
    for reading in readings:
        if (value := reading.value(field)) is None:
            continue
        start = problems.shown(value.sql)
        text = json_values.plain(f"try_cast({start} AS JSON)") if value.is_json else start
        test = f"{start} = {literal(problem.value)}"
        if found := find_row(reading, test, f"coalesce({text}, {start})", space):
            place, hint = place_of(reading, found[0]), hint_for(reading, found[0])
            return problem._replace(value=found[1]).error(place, field, hint)
    return None
