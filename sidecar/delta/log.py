"""A Delta table's log. The library replays a local copy, so it needs no keys and no network."""

import re
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from pglake.errors import LakeError, SqlState, unsupported
from pglake.iceberg.schemas import Json
from pglake.storage import Entry, Storage
from pglake.storage.urls import redact

LOG = "_delta_log"
_NAME = re.compile(
    r"(?P<version>\d{20})\.(?:json|(?P<checkpoint>checkpoint)"
    r"(?:\.\d{10}\.(?P<parts>\d{10})|\.[0-9a-fA-F-]{36})?\.(?:parquet|json))"
)
_SIDECAR = re.compile(r"\w[\w.-]*", re.ASCII)
_THREADS = 8
_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantType",
}


class Snapshot(NamedTuple):
    schema: Json
    #: Of column mapping: "none", "name" or "id".
    mode: str
    #: A row for each live file.
    files: pa.Table


def segment(url: str, version: int | None, storage: Storage) -> list[Entry]:
    """What makes up the version, or the latest: the last whole checkpoint, and later commits."""
    names = (
        (entry, _NAME.fullmatch(entry.url.rpartition("/")[2]))
        for entry in storage.list(f"{url}/{LOG}", deep=False)
    )
    found = [(entry, name) for entry, name in names if name]
    if not found:
        raise LakeError(
            SqlState.UNDEFINED_FILE,
            f'there is no Delta table at "{redact(url)}"',
            hint=f"Name the folder that has {LOG} in it.",
        )
    last = max(int(name["version"]) for _, name in found) if version is None else version
    found = [(entry, name) for entry, name in found if int(name["version"]) <= last]
    parts = Counter((int(n["version"]), int(n["parts"] or 1)) for _, n in found if n["checkpoint"])
    start, width = max((key for key, count in parts.items() if count >= key[1]), default=(-1, 0))
    commits = [e for e, name in found if not name["checkpoint"] and int(name["version"]) > start]
    if len(commits) != last - start:
        message = f'the log of the Delta table at "{redact(url)}" does not have version {last}'
        raise LakeError(SqlState.UNDEFINED_FILE, message)
    checkpoint = [
        entry
        for entry, name in found
        if name["checkpoint"] and (int(name["version"]), int(name["parts"] or 1)) == (start, width)
    ]
    return sorted(checkpoint[:width] + commits)


def _sidecars(checkpoint: Path) -> list[str]:
    """The files to which a checkpoint leaves its list of data files."""
    if checkpoint.suffix == ".json":
        with checkpoint.open("rb") as lines:
            actions = [orjson.loads(line).get("sidecar") for line in lines if line.strip()]
    else:
        with pq.ParquetFile(checkpoint) as file:
            has_any = "sidecar" in file.schema_arrow.names
            actions = file.read(["sidecar"]).column(0).drop_null().to_pylist() if has_any else []
    names = [action["path"] for action in actions if action]
    if not all(map(_SIDECAR.fullmatch, names)):
        raise unsupported(f"a Delta checkpoint names a file outside {LOG}/_sidecars")
    return names


def _replay(folder: Path) -> Snapshot:
    from deltalake import DeltaTable  # takes a quarter of a second

    table = DeltaTable(folder)
    features = {name.removesuffix("-preview") for name in table.protocol().reader_features or ()}
    if unknown := features - _READER_FEATURES:
        raise unsupported(f'the Delta table feature "{min(unknown)}" is not supported')
    return Snapshot(
        orjson.loads(table.schema().to_json()),
        table.metadata().configuration.get("delta.columnMapping.mode", "none").lower(),
        pa.table(table.get_add_actions(flatten=False)),
    )


def read(
    url: str,
    entries: list[Entry],
    folder: Path,
    storage: Storage,
    check: Callable[[str], None],
    check_cancelled: Callable[[], None],
) -> Snapshot:
    """`folder` is an empty one, for the copy. `check` refuses a URL that is forbidden."""

    def fetch(names: list[str]) -> None:
        urls = [f"{url}/{LOG}/{name}" for name in names]
        for each in urls:
            check(each)
        with ThreadPoolExecutor(_THREADS, "delta") as pool:
            paths = [folder / LOG / name for name in names]
            list(pool.map(storage.download, urls, paths, [check_cancelled] * len(urls)))

    (folder / LOG / "_sidecars").mkdir(parents=True)
    fetch([entry.url.rpartition("/")[2] for entry in entries])
    try:
        checkpoints = list((folder / LOG).glob("*.checkpoint.*"))
        fetch([f"_sidecars/{name}" for path in checkpoints for name in _sidecars(path)])
        return _replay(folder)
    except LakeError:
        raise
    except BaseException as error:  # a panic of the library is no Exception
        raise LakeError(
            SqlState.DATA_CORRUPTED,
            f'could not read the log of the Delta table at "{redact(url)}"',
            detail=str(error).replace(str(folder), redact(url))[:500],
        ) from error
