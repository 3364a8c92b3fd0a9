"""Checks the options of statements that read or write files."""

import codecs
import re
from collections.abc import Callable, Sequence

from pglake.backend.tables.options import boolean
from pglake.errors import LakeError, SqlState, invalid, unsupported
from pglake.file_formats import folder_format, known_format

_SEPARATORS = {"\\t": "\t", "\\n": "\n", "\\r\\n": "\r\n", "\\r": "\r"}

#: Gives the value's usual spelling, or None if it is not valid; and what valid ones are.
_Check = tuple[Callable[[str], str | None], str]


def _one_of(*choices: str) -> _Check:
    def check(value: str) -> str | None:
        value = _SEPARATORS.get(value, value).lower()
        return value if value in choices else None

    return check, ", ".join(map(repr, choices))


def _character(value: str) -> str | None:
    value = _SEPARATORS.get(value, value)
    return value if len(value.encode()) == 1 and value not in "\r\n" else None


def _encoding(value: str) -> str | None:
    try:
        name = codecs.lookup(value.lower().replace("win1", "cp1")).name
        b"\0\0\0\0".decode(name)  # refuses codecs that are not for text
    except (LookupError, ValueError):
        return None
    return name


def _size(value: str) -> str | None:
    found = re.fullmatch(r"(\d{1,15}) *([kmgt]?)b?", value.strip().lower(), re.ASCII)
    size = int(found[1]) << 10 * " kmgt".index(found[2] or " ") if found else 0
    return str(size) if size >= 64 << 10 else None


_BOOLEAN: _Check = (boolean, "true or false")
_CHARACTER: _Check = (_character, "one single-byte character")
_COUNT: _Check = (
    lambda value: value if value.isascii() and value.isdigit() and len(value) < 10 else None,
    "a whole number below a billion",
)
_COLUMNS: _Check = (
    lambda value: value if value.isprintable() else None,
    "names of columns with commas between them, or *",
)
_ANY_FORMAT = {
    "format": _one_of("parquet", "csv", "json", "iceberg", "delta"),
    "compression": _one_of("none", "gzip", "zstd", "snappy"),
}
_FOR_FOLDERS = {
    "partition_by": (_COLUMNS[0], "names of columns with commas between them"),
    "file_size_bytes": (_size, "a size of at least 64kB, such as '256MB'"),
    "overwrite": _BOOLEAN,
}
_READING = {
    "filename": _BOOLEAN,
    "auto_detect": _BOOLEAN,
    "date_order": _one_of("dmy", "mdy", "ymd"),
    "decimal_separator": _one_of(".", ","),
}
_BY_FORMAT: dict[str, dict[str, _Check]] = {
    "csv": {
        "header": (
            lambda value: "match" if value.lower() == "match" else boolean(value),
            _BOOLEAN[1],
        ),
        "delimiter": _CHARACTER,
        "quote": _CHARACTER,
        "escape": _CHARACTER,
        "null": (lambda value: value, "any text"),
        "new_line": _one_of("\n", "\r\n", "\r"),
        "null_padding": _BOOLEAN,
        "keep_empty_rows": _BOOLEAN,
        "skip": _COUNT,
        "skip_units": _BOOLEAN,
        "skip_totals": _BOOLEAN,
        "force_null": _COLUMNS,
        "force_not_null": _COLUMNS,
        "encoding": (_encoding, "a name such as 'utf-16', 'latin1' or 'win1252'"),
    },
    "json": {"maximum_object_size": _COUNT},
    "delta": {"version": _COUNT},
}
READ_OPTIONS = _ANY_FORMAT | _READING | _BY_FORMAT["csv"] | _BY_FORMAT["json"] | _BY_FORMAT["delta"]


def numbers_in(listed: str) -> list[int]:
    """C passes a statement's columns as the text of a list of their numbers."""
    return [int(number) for number in re.findall(r"\d+", listed)]


def paired(arguments: Sequence[str]) -> dict[str, str]:
    """C passes each option as its name and then its value."""
    options = dict(zip(arguments[::2], arguments[1::2], strict=True))
    if 2 * len(options) < len(arguments):
        raise LakeError(SqlState.SYNTAX_ERROR, "conflicting or redundant options")
    return options


def _checked(options: dict[str, str], checks: dict[str, _Check]) -> dict[str, str]:
    checked = {}
    for name, value in options.items():
        if name not in checks:
            hint = f"The options here are {', '.join(sorted(checks))}."
            raise LakeError(SqlState.SYNTAX_ERROR, f'option "{name}" not recognized', hint=hint)
        check, valid = checks[name]
        if (spelled := check(value)) is None:
            message = f'invalid value for option "{name}": "{value}"'
            raise invalid(message, hint=f"Use {valid}.")
        checked[name] = spelled
    return checked


def _check_fit(url: str, options: dict[str, str]) -> None:
    file_format = known_format(url, options)
    for other, names in _BY_FORMAT.items():
        if file_format not in (other, None) and (misplaced := names.keys() & options):
            raise unsupported(f'option "{min(misplaced)}" is for format {other}, not {file_format}')
    if file_format == "delta" and options.get("filename") == "true":
        raise unsupported('option "filename" is not for Delta tables')
    if options.get("compression") == "snappy" and file_format != "parquet":
        raise unsupported("snappy compression is only for Parquet")


def for_reading(url: str, options: dict[str, str]) -> dict[str, str]:
    checked = _checked(options, READ_OPTIONS)
    _check_fit(url, checked)
    return checked


def for_writing(url: str, options: dict[str, str]) -> dict[str, str]:
    checked = _checked(options, _ANY_FORMAT | _FOR_FOLDERS)
    is_folder = checked.keys() & _FOR_FOLDERS
    _check_fit(url, {"format": folder_format(url, checked), **checked} if is_folder else checked)
    return checked
