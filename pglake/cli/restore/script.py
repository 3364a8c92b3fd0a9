"""Cuts a script into statements, psql's commands and the rows of COPY, as it streams by."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pglake.cli.programs import SetupError
from pglake.cli.restore.dump_files import Blocks
from pglake.cli.restore.parsing import statement_length

#: Postgres takes no longer message.
_MAX_STATEMENT_BYTES = 1 << 30
_BLANKS = re.compile(rb"[\s;]*")
_END_OF_ROWS = re.compile(rb"\n\\\.\r?\n")
_FIRST_LINE, _LAST_LINE = b"-- PostgreSQL database dump", b"-- PostgreSQL database dump complete"


class Statement(NamedTuple):
    line: int
    text: bytes


class Script:
    """After a `COPY FROM STDIN`, call `rows` to its end before you take the next statement."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._buffer = bytearray()
        self._line = 1
        self._has_ended = False
        self._awaits_last_line = False

    def statements(self) -> Iterator[Statement]:
        while self._skip_comments():
            line = self._line
            is_psql_command = self._buffer.startswith(b"\\")
            yield Statement(line, self._take_line() if is_psql_command else self._take_statement())
        if self._awaits_last_line:
            raise SetupError(f'the dump is cut off: it lacks the line "{_LAST_LINE.decode()}"')

    def rows(self) -> Iterator[bytes]:
        self._take(self._find(b"\n"))
        # The buffer's first byte is never part of a block, and here it ends the statement's line.
        while not (end := _END_OF_ROWS.search(self._buffer)):
            if (sure := len(self._buffer) - len(b"\n\\.\r\n")) > 0:
                yield bytes(self._buffer[1 : sure + 1])
                self._take(sure)
            if not self._read():
                raise SetupError("the dump is cut off in the middle of a table's rows")
        last = bytes(self._buffer[1 : end.start() + 1])
        self._take(end.end())
        yield last

    def _read(self) -> bool:
        if self._has_ended:
            return False
        block = next(self._blocks, None)
        self._has_ended = block is None
        if block and b"\0" in block:
            raise SetupError("the file is not a dump of Postgres, or is damaged: it has a NUL byte")
        self._buffer += b"\n" if block is None else block
        return True

    def _find(self, text: bytes, start: int = 0) -> int:
        """Where the text is next, or else where the script ends."""
        while (found := self._buffer.find(text, start)) < 0:
            start = max(start, len(self._buffer) - len(text) + 1)
            if len(self._buffer) > _MAX_STATEMENT_BYTES:
                raise SetupError(f"line {self._line}: the statement is longer than 1 GB")
            if not self._read():
                return len(self._buffer)
        return found

    def _take(self, length: int) -> bytes:
        taken = bytes(self._buffer[:length])
        del self._buffer[:length]
        self._line += taken.count(b"\n")
        return taken

    def _take_line(self) -> bytes:
        return self._take(self._find(b"\n") + 1).rstrip()

    def _take_statement(self) -> bytes:
        size = 0
        while True:
            size = self._find(b";", size * 2) + 1
            if length := statement_length(self._buffer[:size]):
                return self._take(length)
            if size > len(self._buffer):  # the last statement needs no semicolon
                return self._take(size)

    def _skip_comments(self) -> bool:
        """Returns whether anything follows them."""
        while True:
            blanks = _BLANKS.match(self._buffer)
            self._take(blanks.end() if blanks else 0)
            if len(self._buffer) < 2 and self._read():
                continue
            if self._buffer.startswith(b"/*"):
                self._skip_block_comment()
            elif not self._buffer.startswith(b"--"):
                return bool(self._buffer)
            elif (comment := self._take_line()) in (_FIRST_LINE, _LAST_LINE):
                self._awaits_last_line = comment == _FIRST_LINE

    def _skip_block_comment(self) -> None:
        line, depth = self._line, 1
        self._take(2)
        while depth:
            end = self._find(b"*/")
            if end == len(self._buffer):
                raise SetupError(f"line {line}: the comment does not end")
            depth += self._take(end + 2)[:-2].count(b"/*") - 1
