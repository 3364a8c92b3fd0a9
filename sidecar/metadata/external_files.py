"""What it takes to read others' files, beyond what their manifests say."""

import struct
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import zip_longest
from typing import NamedTuple

import pyarrow as pa
from fastavro.schema import SchemaParseException

from pglake.errors import LakeError, SqlState, unsupported
from pglake.iceberg import name_mapping, outlines, sizes
from pglake.iceberg.manifests import DATA
from pglake.iceberg.metadata import current_schema
from pglake.iceberg.schemas import Json, primitive_types, walk
from pglake.protocol import ColumnStats, DataFile, Field, Names
from pglake.storage import Storage
from pglake.storage.urls import redact
from pglake.types import Form, kind_of
from pglake_sidecar.lru import Lru
from pglake_sidecar.parquet.external_footers import Footer, read_footers

_MALFORMED = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    SchemaParseException,
    TypeError,
    ValueError,
    struct.error,
    zlib.error,
)

#: The types whose bounds older writers found in the wrong order.
STORED_AS_BYTES = (Form.TEXT, Form.HEX, Form.UNSCALED)


class _Findings(NamedTuple):
    """What a footer tells of how to read its file."""

    #: Of the fields that it has, at any depth.
    ids: frozenset[str]
    is_legacy: bool
    lost_bounds: bool
    nanoseconds: tuple[str, ...] = ()
    #: Where the manifest has another.
    size: int | None = None


#: Of files that have field ids, so that a table's next version costs only its new footers.
_findings: Lru[tuple[str, int, int], _Findings] = Lru(200_000)
#: With these any file is read rightly, only more slowly.
_WORST = _Findings(frozenset(), is_legacy=True, lost_bounds=True)


def read_whole(storage: Storage, url: str) -> bytes:
    """A metadata file that others name may be anything, and need not even end."""
    return sizes.joined(storage.chunks(url), f'metadata file "{redact(url)}"')


class GuardedStorage(Storage):
    """Reads a file only after `check`, which raises an error for one that is forbidden."""

    def __init__(self, storage: Storage, check: Callable[[str], None]) -> None:
        self._storage, self._unlocked_check, self._lock = storage, check, threading.Lock()

    def _check(self, url: str) -> None:
        """It may ask the backend, which takes one question at a time."""
        with self._lock:
            self._unlocked_check(url)

    def chunks(self, url: str) -> Iterator[bytes]:
        self._check(url)
        return self._storage.chunks(url)

    def get_range(self, url: str, start: int, end: int) -> bytes:
        self._check(url)
        return self._storage.get_range(url, start, end)


@contextmanager
def distrusted(what: str, table_format: str = "Iceberg") -> Iterator[None]:
    """External metadata may have any shape. What a parser says could quote a foreign file."""
    try:
        yield
    except _MALFORMED as error:
        parts = f"{what} or a manifest of it" if table_format == "Iceberg" else what
        message = f"{parts} is not valid {table_format} metadata"
        raise LakeError(SqlState.DATA_CORRUPTED, message) from error


def _key_fields(metadata: Json, ids: frozenset[int]) -> list[Field]:
    """The columns of an equality delete count even after they are dropped."""
    for schema in (current_schema(metadata), *reversed(metadata["schemas"])):
        types = dict(walk(schema))
        if ids <= types.keys():
            tops = {
                top["id"] for top in schema["fields"] if ids & dict(walk({"fields": [top]})).keys()
            }
            keys = outlines.narrowed(outlines.fields_of(schema, tops), ids)
            if keys and all(isinstance(types[i], str) and "_ns" not in types[i] for i in ids):
                return keys
    message = f"equality deletes on the fields with the ids {sorted(ids)} are not supported"
    detail = "They must be in one schema, and be neither nested types nor nanosecond timestamps."
    raise unsupported(message, detail=detail)


def add_keys(metadata: Json, files: list[DataFile]) -> None:
    known: dict[frozenset[int], list[Field]] = {}
    for file in files:
        if "key_ids" in file:
            if (ids := frozenset(file["key_ids"])) not in known:
                known[ids] = _key_fields(metadata, ids)
            file["keys"] = known[ids]


def _identity(file: DataFile) -> tuple[str, int, int]:
    return file["path"], file["size"], file["rows"]


def _stored_ids(columns: list[pa.Field]) -> Iterator[str]:
    for column in columns:
        yield (column.metadata or {}).get(name_mapping.FIELD_ID, b"").decode()
        yield from _stored_ids(name_mapping.members_of(column.type))


def _mapped_ids(names: Names) -> Iterator[str]:
    for field_id, (_, members) in names.items():
        yield field_id
        yield from _mapped_ids(members)


@lru_cache(1000)
def _shared(findings: _Findings) -> _Findings:
    """Most files of a table are alike."""
    return findings


def _findings_of(file: DataFile, footer: Footer) -> _Findings:
    ids = _mapped_ids(file["names"]) if "names" in file else _stored_ids(footer.columns)
    size = footer.size if footer.size != file["size"] else None
    nanoseconds = tuple(footer.nanosecond_ids(file.get("names")))
    findings = _Findings(frozenset(ids), footer.is_legacy, footer.lost_bounds, nanoseconds, size)
    findings = _shared(findings)
    return findings if "names" in file or size else _findings.put(_identity(file), findings)


def _apply(file: DataFile, findings: _Findings, types: dict[int, str]) -> None:
    """What the footer shows counts for more than what the manifest says.

    Other threads may be looking at the file, or doing the same to it.
    """
    columns, constants = dict(file["columns"]), dict(file.get("constants", {}))
    if "names" in file:
        columns = {key: stats for key, stats in columns.items() if key in findings.ids}
    for key, stats in columns.items() if findings.lost_bounds else ():
        if int(key) in types and kind_of(types[int(key)]).form in STORED_AS_BYTES:
            columns[key] = ColumnStats(nulls=stats["nulls"]) if "nulls" in stats else {}
    for part in file["partition"]:
        key, type_, value = str(part["source"]), types.get(part["source"]), part["value"]
        if type_ and part["transform"] in ("identity", "ns_identity") and key not in findings.ids:
            if part["transform"] == "ns_identity" and value is not None:
                value = int(value) // 1000
            constants[key] = type_.removesuffix("_ns"), value
            columns.pop(key, None)
    file["is_legacy"], file["columns"] = findings.is_legacy, columns
    file["size"] = findings.size or file["size"]
    if findings.nanoseconds:
        file["nanoseconds"] = list(findings.nanoseconds)
    if constants:
        file["constants"] = constants
    if not findings.lost_bounds:
        file.pop("may_be_old", None)
    file.pop("examiner", None)


def _unknown(files: list[DataFile], types: dict[int, str]) -> list[DataFile]:
    """Applies what is known, and gives the other data files."""
    unknown = []
    for file in (file for file in files if file["content"] == DATA):
        if findings := _findings.get(_identity(file)):
            _apply(file, findings, types)
        else:
            unknown.append(file)
    return unknown


def _footers(
    files: list[DataFile], storage: Storage, check_cancelled: Callable[[], None]
) -> Iterator[Footer]:
    """A wrong size in a manifest is put up with, as DuckDB and pyiceberg do."""
    extents = [(file["path"], file["size"]) for file in files]
    return read_footers(storage, extents, check_cancelled, any_size=True)


def check_footers(
    metadata: Json, files: list[DataFile], storage: Storage, check_cancelled: Callable[[], None]
) -> None:
    """Add what it takes to read the data files, and see that each is as described."""
    _check_footers(name_mapping.read(metadata), _types(metadata), storage, files, check_cancelled)


def check_footers_on_demand(metadata: Json, files: list[DataFile], storage: Storage) -> None:
    """As `check_footers`, but for each file only once a query cannot do without it."""
    mapping, types = name_mapping.read(metadata), _types(metadata)
    examiner = partial(_check_footers, mapping, types, storage)
    mapped = {str(entry.get("field-id")) for entry in mapping or () if isinstance(entry, dict)}
    unmapped = {str(column["id"]) for column in current_schema(metadata)["fields"]} - mapped
    for file in _unknown(files, types):
        file["examiner"] = examiner
        # Older writers' files get into a table only by being imported, which takes a mapping.
        if mapping is not None:
            file["may_be_old"] = True
            # A column that the mapping has lost may read as null, whatever was counted.
            for key in file["columns"].keys() & unmapped:
                file["columns"][key].pop("nulls", None)
        # A partition column that the file lacks may have been counted as all null.
        for part in file["partition"]:
            key, is_identity = str(part["source"]), part["transform"].endswith("identity")
            if (
                is_identity
                and part["value"] is not None
                and file["columns"].get(key, {}).get("nulls")
            ):
                del file["columns"][key]


def _types(metadata: Json) -> dict[int, str]:
    return primitive_types([*metadata["schemas"], current_schema(metadata)])


def _check_footers(
    mapping: list[Json] | None,
    types: dict[int, str],
    storage: Storage,
    files: list[DataFile],
    check_cancelled: Callable[[], None],
) -> None:
    data = _unknown(files, types)
    footers = _footers(data, storage, check_cancelled)
    for file, footer in zip(data, footers, strict=True):
        if footer.metadata.num_rows != file["rows"]:
            message = f'"{file["path"]}" has {footer.metadata.num_rows} rows, not {file["rows"]}'
            raise LakeError(SqlState.DATA_CORRUPTED, message)
        if not name_mapping.has_ids(footer.columns):
            if mapping is None:
                raise unsupported(
                    f'"{file["path"]}" has no field ids, and its table has no name mapping',
                    hint=f'Set the table property "{name_mapping.PROPERTY}".',
                )
            with distrusted(f'"{name_mapping.PROPERTY}"', "name mapping"):
                file["names"] = name_mapping.resolve(mapping, footer.columns)
        _apply(file, _findings_of(file, footer), types)


def complete_records(
    files: list[DataFile],
    fields: list[Field],
    storage: Storage,
    check_cancelled: Callable[[], None],
) -> None:
    """For the files that version 0.1.0 put in the catalog, without such a look at their footers."""
    types, waiting = {}, list(fields)
    for field in waiting:
        types[field["id"]] = field["type"]
        waiting += field["children"]
    data = _unknown(files, types)
    footers = _footers(data, storage, check_cancelled)
    found: list[_Findings] = []
    # A file that is gone, or a store that is down, must not fail what has no need of them.
    with suppress(LakeError):
        found.extend(map(_findings_of, data, footers))
    check_cancelled()
    for file, findings in zip_longest(data, found):
        _apply(file, findings or _WORST, types)
