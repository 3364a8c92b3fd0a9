"""Parses a chunk of COPY input with Arrow, where that surely gives what Postgres would.

Arrow is the more lenient in places, so anything unusual is left to Postgres, errors included.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

from pglake.protocol import Field, Request
from pglake_sidecar.copy.values import Unsure, parsed_type, stored_values
from pglake_sidecar.pending.appending import append_announced, send_keys
from pglake_sidecar.pending.streams import Streams
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler

Positions = NDArray[np.intp]
_NOWHERE: Positions = np.empty(0, np.intp)
_NEWLINE, _RETURN, _BACKSLASH = b"\n\r\\"


class Dialect(NamedTuple):
    delimiter: str
    null: str
    #: Empty in the text format.
    quote: str
    attnums: list[int]


class Chunk:
    """The whole lines at the start of some input; none if it is not clear where they end."""

    def __init__(self, raw: bytes, dialect: Dialect, *, one_line: bool) -> None:
        self._raw, self._dialect = raw, dialect
        self._bytes = np.frombuffer(raw, np.uint8)
        self.size = len(raw)
        self._newlines, self._backslashes = self._find(_NEWLINE), self._find(_BACKSLASH)
        self._quotes = self._find(ord(dialect.quote)) if dialect.quote else _NOWHERE
        self._ends = self._newlines[np.searchsorted(self._quotes, self._newlines) % 2 == 0]
        self.size = 0
        if len(self._ends) and not self._has_marker():
            self.size = int(self._ends[0 if one_line else -1]) + 1
        self._newlines, self._backslashes, self._quotes = (
            each[: np.searchsorted(each, self.size)]
            for each in (self._newlines, self._backslashes, self._quotes)
        )
        self.lines = len(self._newlines)

    def _find(self, byte: int) -> Positions:
        if self._raw.find(byte, 0, self.size) < 0:
            return _NOWHERE
        return np.flatnonzero(self._bytes[: self.size] == byte)

    def _at(self, positions: Positions) -> NDArray[np.uint8]:
        """Beyond either end there is a line break."""
        inside = (positions >= 0) & (positions < len(self._bytes))
        return np.where(inside, self._bytes.take(positions, mode="clip"), np.uint8(_NEWLINE))

    def _has_marker(self) -> bool:
        """Whether there may be an end-of-data marker, or an escaped line break."""
        after = self._at(self._backslashes + 1)
        if self._dialect.quote:
            return bool(((after == ord(".")) & (self._at(self._backslashes - 1) == _NEWLINE)).any())
        is_last = self._backslashes == len(self._bytes) - 1
        return bool((np.isin(after, list(b".\n\r")) & ~is_last).any())

    def _is_regular(self, crlf: bool) -> bool:
        """One kind of line ending, no empty line, and quotes around whole fields only."""
        expected_returns = self._newlines - 1 if crlf else _NOWHERE
        if not np.array_equal(self._find(_RETURN), expected_returns):
            return False
        if self._raw.startswith(b"\xef\xbb\xbf") or len(self._find(0)):
            return False
        if (np.diff(self._ends, prepend=-1) == 1 + crlf).any():
            return False
        borders = list(f"{self._dialect.delimiter}{self._dialect.quote}\r\n".encode())
        outside = np.concatenate([self._quotes[0::2] - 1, self._quotes[1::2] + 1])
        return bool(np.isin(self._at(outside), borders).all())

    def _has_hexadecimal(self) -> bool:
        """Arrow reads 0xFFFFFFFF as the integer -1."""
        zeros = np.concatenate([self._find(ord("x")), self._find(ord("X"))]) - 1
        before = self._at(zeros[self._at(zeros) == ord("0")] - 1)
        starts = f"{self._dialect.delimiter}{self._dialect.quote}\n\t -+".encode()
        return bool(np.isin(before, list(starts)).any())

    def parse(self, fields: list[Field], crlf: bool) -> pa.Table:
        dialect = self._dialect
        if not self._is_regular(crlf) or self._has_hexadecimal():
            raise Unsure
        types = {str(field["attnum"]): parsed_type(field) for field in fields}
        table = csv.read_csv(
            pa.py_buffer(self._raw)[: self.size],
            csv.ReadOptions(column_names=list(map(str, dialect.attnums))),
            csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quote or False,
                newlines_in_values=len(self._ends) != self.lines,
            ),
            csv.ConvertOptions(
                column_types=types,
                null_values=[dialect.null],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                true_values=["t", "true", "TRUE", "True", "1"],
                false_values=["f", "false", "FALSE", "False", "0"],
            ),
        )
        # In the text format a backslash starts an escape, unless it is part of a null.
        in_nulls = sum(column.null_count for column in table.columns) * dialect.null.count("\\")
        if not dialect.quote and len(self._backslashes) != in_nulls:
            raise Unsure
        return table


@handler("parse")
def parse(request: Request, streams: Streams, backend: Backend) -> list[int]:
    """Tells the bytes, lines and rows that it takes. Bytes without rows are for Postgres."""
    dialect, into = Dialect(**request["dialect"]), request["into"]
    raw = backend.receive_batch().tobytes()
    chunk = Chunk(raw, dialect, one_line=bool(request["first"]))
    if request["first"] or not chunk.size:
        return [chunk.size, 0, 0]
    fields = into["definition"]["fields"]
    stream = streams.open(into)
    try:
        table = chunk.parse([f for f in fields if f["attnum"] in dialect.attnums], request["crlf"])
        columns = [
            stored_values(table[str(field["attnum"])], field)
            if field["attnum"] in dialect.attnums
            else pa.nulls(table.num_rows, stored.type)
            for field, stored in zip(fields, stream.schema, strict=True)
        ]
    except (Unsure, pa.ArrowInvalid):
        return [chunk.size, 0, 0]
    rows = pa.table(columns, schema=stream.schema).to_batches()
    append_announced(
        stream, into["start"], rows, [chunk.size, chunk.lines, table.num_rows], backend
    )
    send_keys(rows, into, backend)
    return []
