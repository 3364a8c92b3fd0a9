"""From a table's files to paths at which DuckDB reads them rightly."""

from collections.abc import Callable, Sequence

from pglake.iceberg.counterparts import hidden_ids
from pglake.protocol import DataFile, Field
from pglake_sidecar.cache.integrity import Paths, Read
from pglake_sidecar.duck.remote_files import duckdb_path
from pglake_sidecar.parquet.checksums import Column
from pglake_sidecar.parquet.external_footers import examine


def _path_of(file: DataFile, local: str | None) -> str:
    return duckdb_path(file["path"], file["size"], local, is_legacy=file.get("is_legacy", False))


def columns_of(fields: Sequence[Field]) -> frozenset[Column]:
    return frozenset(("id", i) for field in fields for i in (field["id"], *hidden_ids(field)))


def extents_of(
    files: Sequence[DataFile], check_cancelled: Callable[[], None]
) -> list[tuple[str, int]]:
    """The first step of reading them: the URLs and sizes to pin."""
    examine(files, check_cancelled)
    return [(file["path"], file["size"]) for file in files]


def verified_paths(
    files: Sequence[DataFile],
    pinned: Paths,
    fields: Sequence[Field],
    check_cancelled: Callable[[], None],
) -> list[str]:
    """For reading these fields, whose checksums are right in the files that are on this machine."""
    by_id, reads = columns_of(fields), []
    for file, path in zip(files, pinned, strict=True):
        columns = by_id
        if names := file.get("names"):
            columns = frozenset(("name", names[str(i)][0]) for _, i in by_id if str(i) in names)
        if path:
            reads.append(Read(path, file["path"], columns))
    pinned.verify(reads, check_cancelled)
    return list(map(_path_of, files, pinned))
