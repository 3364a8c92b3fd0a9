"""The live files of a Delta table, and their deletion vectors, as Iceberg would describe them."""

import base64
import re
import sys
from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import unquote
from uuid import UUID

import pyarrow as pa

from pglake.errors import unsupported
from pglake.iceberg import name_mapping, vectors
from pglake.iceberg.columns import bounds_of
from pglake.iceberg.manifests import DATA, DELETES
from pglake.iceberg.schemas import Json
from pglake.protocol import Bound, ColumnStats, DataFile
from pglake.storage import Storage
from pglake.storage.urls import redact
from pglake.types import decimal_digits, family
from pglake_sidecar.delta import schemas
from pglake_sidecar.delta.log import Snapshot
from pglake_sidecar.lru import Lru
from pglake_sidecar.parquet.external_footers import read_footers

_Z85 = str.maketrans(
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)
_UUID_CHARACTERS = 20
#: A vector in a file has its length before it and a checksum after it.
_FRAME_BYTES = 8
#: Writers print a decimal's bounds by way of a double.
_EXACT_DIGITS = 15


class _Shape(NamedTuple):
    rows: int
    columns: list[pa.Field]
    is_legacy: bool


#: By path and size, so that a table's next version costs only its new footers.
_shapes: Lru[tuple[str, int], _Shape] = Lru(2_000_000, lambda shape: 10 + len(shape.columns))
_sizes: Lru[str, int] = Lru(100_000)


def _url(table: str, path: str) -> str:
    path = unquote(re.sub(r"^file:/*", "file:///", path))
    return path if re.match(r"/|[a-z][a-z0-9]*://", path) else f"{table}/{path}"


def _members(files: pa.Table, name: str) -> dict[str, pa.Array]:
    if name not in files.column_names or not pa.types.is_struct(files[name].type):
        return {}
    column = files[name].combine_chunks()
    return dict(zip(column.type.names, column.flatten(), strict=True))


def _has_bounds(type_: str) -> bool:
    """Those of floats may or may not count NaN."""
    if family(type_) == "decimal":
        return decimal_digits(type_)[0] <= _EXACT_DIGITS
    return type_ in ("int", "long", "date", "timestamp", "timestamptz", "string")


def _upper(type_: str, bound: Bound) -> Bound:
    """Writers cut timestamps to milliseconds, and long strings to their start."""
    if type_ == "string":
        return str(bound) + chr(sys.maxunicode)
    return int(str(bound)) + 999 if type_.startswith("timestamp") else bound


def _describe_columns(files: list[DataFile], added: pa.Table, schema: Json, mode: str) -> None:
    partition, nulls = _members(added, "partition"), _members(added, "null_count")
    least, greatest = _members(added, "min"), _members(added, "max")
    for field in (field for field in schema["fields"] if isinstance(field["type"], str)):
        key, type_, name = str(field["id"]), field["type"], schemas.key_of(field, mode)
        if field["name"] in partition:
            for file, value in zip(files, bounds_of(partition[field["name"]]), strict=True):
                file.setdefault("constants", {})[key] = type_, value
                file["partition"].append(
                    {"source": field["id"], "transform": "identity", "value": value}
                )
        elif _has_bounds(type_) and name in least.keys() & greatest.keys() & nulls.keys():
            columns = map(bounds_of, (least[name], greatest[name], nulls[name]))
            for file, lower, upper, count in zip(files, *columns, strict=True):
                stats = file["columns"][key] = ColumnStats()
                if isinstance(count, int):
                    stats["nulls"] = count
                if lower is not None and upper is not None:
                    stats["lower"], stats["upper"] = lower, _upper(type_, upper)


def _shapes_of(
    files: list[tuple[str, int]], storage: Storage, check_cancelled: Callable[[], None]
) -> list[_Shape]:
    known = {file: shape for file in files if (shape := _shapes.get(file))}
    new, columns = [file for file in files if file not in known], list[pa.Field]()
    for file, footer in zip(new, read_footers(storage, new, check_cancelled), strict=True):
        if not pa.schema(columns).equals(pa.schema(footer.columns), check_metadata=True):
            columns = footer.columns
        known[file] = _shapes.put(file, _Shape(footer.metadata.num_rows, columns, footer.is_legacy))
    return [known[file] for file in files]


def _vector(
    table: str, target: str, vector: Json, storage: Storage, check: Callable[[str], None]
) -> DataFile:
    text, size = vector["pathOrInlineDv"], vector["sizeInBytes"]
    file = DataFile(
        path="", content=DELETES, rows=vector["cardinality"], size=size, partition=[], columns={}
    )
    file["target"] = target
    if vector["storageType"] == "i":
        file["path"] = f"{target}#{sha256(text.encode()).hexdigest()}"
        file["inline"] = base64.b85decode(text.translate(_Z85))[:size].hex()
        return file
    url = _url(table, text)
    if vector["storageType"] == "u":
        prefix, encoded = text[:-_UUID_CHARACTERS], text[-_UUID_CHARACTERS:]
        name = f"deletion_vector_{UUID(bytes=base64.b85decode(encoded.translate(_Z85)))}.bin"
        url = "/".join(filter(None, (table, prefix, name)))
    check(url)
    start = vector["offset"] or 0
    file["size"] = _sizes.get(url) or _sizes.put(url, storage.size(url))
    file["path"], file["span"] = vectors.path_at(url, start), [start, start + size + _FRAME_BYTES]
    return file


def files_of(
    table: str,
    snapshot: Snapshot,
    schema: Json,
    storage: Storage,
    check: Callable[[str], None],
    check_cancelled: Callable[[], None],
) -> Iterator[DataFile]:
    """`schema` is the converted one. `check` refuses a URL that is forbidden."""
    if not snapshot.files.num_rows:
        return
    # Oldest first, so that an append leaves the other rows their ids, which native copies hold.
    added = snapshot.files.sort_by([("modification_time", "ascending"), ("path", "ascending")])
    urls = [_url(table, path) for path in added["path"].to_pylist()]
    for url in urls:
        check(url)
    extents, files = list(zip(urls, added["size_bytes"].to_pylist(), strict=True)), []
    shapes = _shapes_of(extents, storage, check_cancelled)
    alike = {id(shape.columns): shape.columns for shape in shapes}
    names = {key: schemas.names_in(found, schema, snapshot.mode) for key, found in alike.items()}
    for (url, size), shape in zip(extents, shapes, strict=True):
        if snapshot.mode == "id" and not name_mapping.has_ids(shape.columns):
            raise unsupported(f'"{redact(url)}" lacks the field ids that its Delta table goes by')
        file = DataFile(
            path=url, content=DATA, rows=shape.rows, size=size, partition=[], columns={}
        )
        file["names"], file["is_legacy"] = names[id(shape.columns)], shape.is_legacy
        files.append(file)
    _describe_columns(files, added, schema, snapshot.mode)
    yield from files
    if "deletion_vector" in added.column_names:
        for url, vector in zip(urls, added["deletion_vector"].to_pylist(), strict=True):
            if vector:
                yield _vector(table, url, vector, storage, check)
