"""Which format and compression a file has: what the options say, or else what its name does."""

import re
from collections.abc import Mapping

from pglake.errors import invalid

#: Checked by the backend. Booleans are "true" or "false".
Options = Mapping[str, str]

#: The column that the option `filename` fills.
FILENAME = "_filename"

_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd"}
_FORMATS = {
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("csv", "tsv"), "csv"),
    **dict.fromkeys(("json", "jsonl", "ndjson"), "json"),
}


def _name(url: str) -> str:
    """In lower case, and without a web address's query."""
    return re.sub(r"^(https?://[^?#]*).*", r"\1", url.lower()).rpartition("/")[2]


def suffix_of(url: str) -> str:
    """The last one that names no compression."""
    suffixes = [suffix for suffix in _name(url).split(".")[1:] if suffix not in _COMPRESSIONS]
    return suffixes[-1] if suffixes else ""


def known_format(url: str, options: Options) -> str | None:
    if "format" in options:
        return options["format"]
    if _name(url).endswith((".metadata.json", ".metadata.json.gz")):
        return "iceberg"
    return _FORMATS.get(suffix_of(url))


def format_of(url: str, options: Options) -> str:
    if found := known_format(url, options):
        return found
    raise invalid(
        f'cannot tell the format of "{_name(url) or "the data"}" from its name',
        hint="Set the option format to 'parquet', 'csv', 'json' or 'delta'.",
    )


def folder_format(url: str, options: Options) -> str:
    """Of the files that an export writes to a folder."""
    return known_format(url.rstrip("/"), options) or "parquet"


def compression_of(url: str, options: Options, default: str = "none") -> str:
    return options.get("compression") or _COMPRESSIONS.get(_name(url).rpartition(".")[2], default)
