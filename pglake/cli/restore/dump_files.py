"""From a dump in any of pg_dump's formats, compressed or not, to the bytes of its SQL script."""

import bz2
import codecs
import gzip
import itertools
import lzma
import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from io import RawIOBase
from pathlib import Path
from threading import Thread
from typing import IO, Any

import pyarrow as pa

from pglake.cli.installation import default_pg_config
from pglake.cli.programs import SetupError, run

Blocks = Iterator[bytes]

_BLOCK_BYTES = 1 << 18
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
    b"\x04\x22\x4d\x18": lambda file: pa.CompressedInputStream(file, "lz4"),
}
_TAR_MAGIC = slice(257, 263)


class _Input(RawIOBase):
    """Reports what is read, and can look at its start even if it is a pipe."""

    def __init__(self, file: IO[bytes], advance: Callable[[int], None]) -> None:
        self._file, self._advance = file, advance
        self.unread = file.read(max(map(len, _DECOMPRESSORS)))

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        start, self.unread = self.unread[:size], self.unread[size:]
        block = start + self._file.read(size - len(start))
        self._advance(len(block))
        return block


def _decompressed(file: _Input) -> Blocks:
    openers = [opener for magic, opener in _DECOMPRESSORS.items() if file.unread.startswith(magic)]
    stream = openers[0](file) if openers else file
    try:
        while block := stream.read(_BLOCK_BYTES):
            yield block
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise SetupError(f"could not read the dump: {error}") from error


def _from_utf16(blocks: Blocks) -> Blocks:
    """PowerShell saves a program's output that way."""
    try:
        yield from (text.encode() for text in codecs.iterdecode(blocks, "utf-16"))
    except UnicodeError as error:
        raise SetupError(f"could not read the dump: {error}") from error


def _find_pg_restore(pg_config: str | None) -> str:
    if not pg_config and (found := shutil.which("pg_restore")):
        return found
    return run(pg_config or default_pg_config(), "--bindir", cwd=Path()).strip() + "/pg_restore"


def _feed(blocks: Blocks, pipe: IO[bytes], outcome: Future[None]) -> None:
    try:
        with suppress(BrokenPipeError), pipe:
            pipe.writelines(blocks)
        outcome.set_result(None)
    except Exception as error:
        outcome.set_exception(error)


def _unpacked(cleanup: ExitStack, command: list[str], archive: Blocks) -> Blocks:
    """The script that pg_restore prints. It ends with an error if pg_restore does."""
    messages = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=messages
    )
    assert process.stdin and process.stdout
    for step in (process.stdout.close, process.wait, process.kill):
        cleanup.callback(step)
    feeding: Future[None] = Future()
    Thread(target=_feed, args=(archive, process.stdin, feeding), daemon=True).start()
    while block := process.stdout.read(_BLOCK_BYTES):
        yield block
    feeding.result()
    if process.wait():
        messages.seek(0)
        message = messages.read().decode(errors="replace").strip()
        if "unsupported version" in message:
            message += "\nThe dump is from a newer Postgres. Name one that new with --pg-config."
        raise SetupError(f"could not read the dump: {message}")


def dump_size(path: Path) -> int | None:
    return path.stat().st_size if os.fspath(path) != "-" and path.is_file() else None


@contextmanager
def open_script(
    path: Path, pg_config: str | None, advance: Callable[[int], None]
) -> Iterator[Blocks]:
    """The path `-` is standard input. `advance` is told of each part of the file that is read."""
    with ExitStack() as cleanup:

        def unpacked(archive: Blocks, *arguments: str) -> Blocks:
            return _unpacked(
                cleanup, [_find_pg_restore(pg_config), "--file=-", *arguments], archive
            )

        if path.is_dir():
            yield unpacked(iter(()), "--format=directory", str(path.absolute()))
            return
        is_piped = os.fspath(path) == "-"
        file = sys.stdin.buffer if is_piped else cleanup.enter_context(path.open("rb"))
        rest = _decompressed(_Input(file, advance))
        first = next(rest, b"")
        blocks = itertools.chain([first.removeprefix(codecs.BOM_UTF8)], rest)
        if first.startswith(b"PGDMP"):
            yield unpacked(blocks, "--format=custom")
        elif first[_TAR_MAGIC] == b"ustar\0":
            yield unpacked(blocks, "--format=tar")
        elif first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            yield _from_utf16(blocks)
        else:
            yield blocks
