"""Copies, line for line, of the text files that DuckDB would refuse or misread as they are."""

import os
import re
from contextlib import ExitStack

from pglake_sidecar.conversation import Conversation
from pglake_sidecar.files import text_files
from pglake_sidecar.files.extra_rows import totals_at_end
from pglake_sidecar.files.listing import File, scratch_path

from pglake.file_formats import Options

_HEAD_BYTES = 64 << 10
_CHUNK = 1 << 20


def _has_row_of_spaces(bare: str) -> bool:
    return bool(re.search(r"(?m)^ +\r?\n", bare) and re.search(r"[,;|\t]", bare))


def _is_untidy(head: str, quote: str, is_one_column: bool) -> bool:
    """Whether, outside quotes, lines end in two ways or a row of a table has only spaces."""
    bare = "x".join(head.split(quote)[::2])
    is_mixed = 0 < bare.count("\r\n") < bare.count("\n")
    return is_mixed or (not is_one_column and _has_row_of_spaces(bare))


def tidied(
    file: File, path: str, options: Options, talk: Conversation, held: ExitStack, width: int = 0
) -> tuple[File, str]:
    """The file itself if it can be, and else a copy in UTF-8. `width` is the table's, if known."""
    if file.format == "parquet":
        return file, path
    encoding, quote = options.get("encoding", "utf-8"), options.get("quote", '"')
    with text_files.opened(file, path) as text:
        head = text.buffer.read(_HEAD_BYTES).decode(errors="replace")
    is_untidy = (
        file.format == "csv" and "escape" not in options and _is_untidy(head, quote, width == 1)
    )
    skips_totals = file.format == "csv" and options.get("skip_totals") == "true"
    # DuckDB takes a quote after a byte order mark for text.
    if encoding == "utf-8" and not (is_untidy or skips_totals or head.startswith(f"\ufeff{quote}")):
        return file, path
    mark = re.escape(quote)
    surplus = re.compile(rf"(?m)({mark}[^{mark}]*(?:{mark}|\Z))|\r(?=\n)|^ +(?=\r?\n)")
    copy, inside = scratch_path(talk, held), ""
    with (
        text_files.opened(file, path, encoding) as text,
        copy.open("w", encoding="utf-8", errors="surrogateescape", newline="") as tidy,
    ):
        while chunk := text.read(_CHUNK) + text.readline(_CHUNK):
            talk.check_cancelled()
            tidy.write(surplus.sub(r"\1", inside + chunk)[len(inside) :] if is_untidy else chunk)
            inside = quote * ((inside + chunk).count(quote) % 2)
    file = file._replace(compression="none")
    if skips_totals and (totals := totals_at_end(file, str(copy))):
        os.truncate(copy, copy.stat().st_size - totals[1])
    return file, str(copy)
