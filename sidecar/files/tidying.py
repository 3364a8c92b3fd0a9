"""Copies, line for line, of the text files that DuckDB would refuse or misread as they are."""

import re
from collections.abc import Sequence
from contextlib import ExitStack

from pglake_sidecar.conversation import Conversation
from pglake_sidecar.files import text_files
from pglake_sidecar.files.listing import File, scratch_path
from pglake_sidecar.files.totals import without_totals

from pglake.file_formats import Options

_HEAD = 64 << 10
_CHUNK = 1 << 20


def _has_row_of_spaces(bare: str) -> bool:
    return bool(re.search(r"(?m)^ +\r?\n", bare) and re.search(r"[,;|\t]", bare))


def _is_untidy(head: str, quote: str, is_one_column: bool) -> bool:
    """Whether, outside quotes, lines end in two ways or a row of a table has only spaces."""
    bare = "x".join(head.split(quote)[::2])
    is_mixed = 0 < bare.count("\r\n") < bare.count("\n")
    return is_mixed or (not is_one_column and _has_row_of_spaces(bare))


def tidied(
    file: File,
    path: str,
    options: Options,
    columns: Sequence[str] | None,
    talk: Conversation,
    held: ExitStack,
) -> tuple[File, str]:
    """The file itself if it can be, and else a copy in UTF-8. `columns` are the table's."""
    if file.format == "parquet":
        return file, path
    encoding, quote = options.get("encoding", "utf-8"), options.get("quote", '"')
    with text_files.opened(file, path, encoding) as text:
        head = text.read(_HEAD)
    is_plain_csv = file.format == "csv" and "escape" not in options
    is_untidy = is_plain_csv and _is_untidy(head, quote, len(columns or ()) == 1)
    # DuckDB takes a quote after a byte order mark for text.
    if encoding != "utf-8" or is_untidy or head.startswith(f"\ufeff{quote}"):
        mark = re.escape(quote)
        surplus = re.compile(rf"(?m)({mark}[^{mark}]*(?:{mark}|\Z))|\r(?=\n)|^ +(?=\r?\n)")
        copy, inside = scratch_path(talk, held), ""
        with (
            text_files.opened(file, path, "utf-8-sig" if encoding == "utf-8" else encoding) as text,
            copy.open("w", encoding="utf-8", newline="") as tidy,
        ):
            while chunk := text.read(_CHUNK) + text.readline(_CHUNK):
                talk.check_cancelled()
                whole = inside + chunk
                tidy.write(surplus.sub(r"\1", whole)[len(inside) :] if is_untidy else chunk)
                inside = quote * (whole.count(quote) % 2)
        file, path = file._replace(compression="none"), str(copy)
    return without_totals(file, path, options, columns, talk, held)
