"""Copies, line for line, of the text files that DuckDB would refuse or misread as they are."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import TextIO

from pglake.file_formats import Options
from pglake_sidecar.files import text_files
from pglake_sidecar.files.csv_layout import find_layout
from pglake_sidecar.files.listing import File, scratch_path
from pglake_sidecar.files.totals import lines_of_totals
from pglake_sidecar.files.workspace import Workspace

_HEAD = 64 << 10
_CHUNK = 1 << 20


def _has_row_of_spaces(bare: str) -> bool:
    return bool(re.search(r"(?m)^ +\r?\n", bare) and re.search(r"[,;|\t]", bare))


def _is_untidy(head: str, quote: str, is_one_column: bool) -> bool:
    """Whether, outside quotes, lines end in two ways or a row of a table has only spaces."""
    bare = "x".join(head.split(quote)[::2])
    is_mixed = 0 < bare.count("\r\n") < bare.count("\n")
    return is_mixed or (not is_one_column and _has_row_of_spaces(bare))


def _evened(text: TextIO, quote: str | None) -> Iterator[str]:
    """In pieces. Given the quote, lines outside of it lose their CR, or their only spaces."""
    mark, inside = re.escape(quote or '"'), ""
    surplus = re.compile(rf"(?m)({mark}[^{mark}]*(?:{mark}|\Z))|\r(?=\n)|^ +(?=\r?\n)")
    while chunk := text.read(_CHUNK) + text.readline(_CHUNK):
        if quote:
            whole = inside + chunk
            chunk = surplus.sub(r"\1", whole)[len(inside) :]
            inside = quote * (whole.count(quote) % 2)
        yield chunk


def tidied(
    file: File,
    path: str,
    options: Options,
    columns: Sequence[str] | None,
    space: Workspace,
    resources: ExitStack,
) -> tuple[File, str]:
    """The file itself if it can be, and else a copy in UTF-8. `columns` are the table's."""
    if file.format == "parquet":
        return file, path
    copy = functools.cache(lambda: scratch_path(space.cache, resources))

    def rewritten(pieces: Iterable[str]) -> tuple[File, str]:
        """They may come from the copy itself, if they are no longer than what they replace."""
        copy().touch()
        with copy().open("r+", encoding="utf-8", newline="") as tidy:
            for piece in pieces:
                space.work.check_cancelled()
                tidy.write(piece)
            tidy.truncate()
        return file._replace(compression="none"), str(copy())

    encoding, quote = options.get("encoding", "utf-8"), options.get("quote", '"')
    with text_files.opened(file, path, encoding) as text:
        head = text.read(_HEAD)
    is_plain_csv = file.format == "csv" and "escape" not in options
    is_untidy = is_plain_csv and _is_untidy(head, quote, len(columns or ()) == 1)
    # DuckDB takes a quote after a byte order mark for text.
    if encoding != "utf-8" or is_untidy or head.startswith(f"\ufeff{quote}"):
        without_mark = "utf-8-sig" if encoding == "utf-8" else encoding
        with text_files.opened(file, path, without_mark) as text:
            file, path = rewritten(_evened(text, quote if is_untidy else None))
    if file.format == "csv" and options.get("skip_totals") == "true":
        layout = find_layout(file, path, options, columns, space)
        if totals := lines_of_totals(file, path, layout, space.work.check_cancelled):
            with text_files.opened(file, path) as text:
                numbered = enumerate(text, 1)
                return rewritten(layout.line_end if n in totals else line for n, line in numbered)
    return file, path
