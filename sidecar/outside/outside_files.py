"""What it takes to read others' files, beyond what their manifests say."""

import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fastavro.schema import SchemaParseException
from pglake_sidecar.footers import read_footers
from pglake_sidecar.lru import Lru

from pglake.errors import LakeError, SqlState, unsupported
from pglake.iceberg import name_mapping, outlines, sizes
from pglake.iceberg.manifests import DATA
from pglake.iceberg.metadata import current_schema
from pglake.iceberg.schemas import Json, walk
from pglake.protocol import DataFile, Field
from pglake.storage import Storage
from pglake.storage.urls import redact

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

#: The files found to have field ids, so that a table's next version costs only its new footers.
_with_ids: Lru[tuple[str, int, int], bool] = Lru(200_000)


def read_whole(storage: Storage, url: str) -> bytes:
    """A metadata file that others name may be anything, and need not even end."""
    return sizes.joined(storage.chunks(url), f'metadata file "{redact(url)}"')


class GuardedStorage(Storage):
    """Reads a file only after `check`, which raises an error for one that is forbidden."""

    def __init__(self, storage: Storage, check: Callable[[str], None]) -> None:
        self._storage, self._check = storage, check

    def chunks(self, url: str) -> Iterator[bytes]:
        self._check(url)
        return self._storage.chunks(url)

    def get_range(self, url: str, start: int, end: int) -> bytes:
        self._check(url)
        return self._storage.get_range(url, start, end)


@contextmanager
def distrusted(what: str) -> Iterator[None]:
    """Metadata from outside may have any shape. What a parser says could quote a foreign file."""
    try:
        yield
    except _MALFORMED as error:
        message = f"{what} or a manifest of it is not valid Iceberg metadata"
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


def check_footers(
    metadata: Json, files: list[DataFile], storage: Storage, check_cancelled: Callable[[], None]
) -> None:
    """Give `names` to the data files that have no field ids, and see that each is as described."""
    mapping = name_mapping.read(metadata)
    data = [f for f in files if f["content"] == DATA and not _with_ids.get(_identity(f))]
    footers = read_footers(storage, [(f["path"], f["size"]) for f in data], check_cancelled)
    for file, footer in zip(data, footers, strict=True):
        if footer.metadata.num_rows != file["rows"]:
            message = f'"{file["path"]}" has {footer.metadata.num_rows} rows, not {file["rows"]}'
            raise LakeError(SqlState.DATA_CORRUPTED, message)
        if name_mapping.has_ids(footer.columns):
            _with_ids.put(_identity(file), True)
            continue
        if mapping is None:
            raise unsupported(
                f'"{file["path"]}" has no field ids, and its table has no name mapping',
                hint=f'Set the table property "{name_mapping.PROPERTY}".',
            )
        file["names"] = name_mapping.resolve(mapping, footer.columns)
