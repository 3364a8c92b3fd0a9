"""Keeps wildcards off the folders of Iceberg and Delta tables.

Their data files hold deleted rows and earlier versions too. Only the metadata tells which count.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pglake.errors import LakeError, SqlState
from pglake.storage import Storage, local_path
from pglake_sidecar.access.table_traces import if_listable

_METADATA = re.compile(
    r"/(?:(?P<Iceberg>metadata/[^/]+\.metadata\.json(?:\.gz)?)|(?P<Delta>_delta_log/\d{20}\.[^/]+))$"
)
#: Delta's folders for partitions, or a random one.
_BELOW_DELTA = re.compile(r"(?<!/)(?:(?:/[^/=]+=[^/]*)+|/[A-Za-z0-9]{2})$")
_DATA = re.compile(r"(?<!/)/data(?=/|$)")
_HINTS = {
    "Iceberg": "Read the table through its current metadata file: CREATE FOREIGN TABLE t () "
    "SERVER pg_lake OPTIONS (path '{}/metadata/<version>.metadata.json').",
    "Delta": "Read the table through its log: give the path '{}', and the option format 'delta'.",
}


class Table(NamedTuple):
    format: str
    location: str


def table_shown_by(url: str) -> Table | None:
    found = _METADATA.search(url)
    return Table(str(found.lastgroup), url[: found.start()]) if found else None


def _tables_around(folder: str, storage: Storage) -> Iterator[Table | None]:
    """Those that a listing of the folder would not show."""
    beside = {f"{root}/_delta_log" for root in (folder, _BELOW_DELTA.sub("", folder))}
    beside |= {f"{folder[: data.start()]}/metadata" for data in _DATA.finditer(folder)}
    for candidate in beside:
        if (path := local_path(candidate)) is None or Path(path).is_dir():
            with if_listable():
                # One file tells, and a table may have very many.
                shown = (table_shown_by(file.url) for file in storage.list(candidate))
                yield next(filter(None, shown), None)


def _possible_tables(url: str) -> Iterator[Table]:
    """Those of which this would be a data file."""
    for slash in re.finditer("/", url):
        if url.startswith("data/", slash.end()):
            yield Table("Iceberg", url[: slash.start()])
        if not url.startswith("_delta_log/", slash.end()):
            yield Table("Delta", url[: slash.start()])


def check_no_table(
    pattern: str, urls: Sequence[str], folder: str, within: set[Table], storage: Storage
) -> None:
    """`urls` are the Parquet files that it matches in `folder`, where the tables `within` show."""
    if not urls or not (tables := within | set(filter(None, _tables_around(folder, storage)))):
        return
    for table in (table for url in urls for table in _possible_tables(url) if table in tables):
        raise LakeError(
            SqlState.WRONG_OBJECT_TYPE,
            f'"{pattern}" matches data files of the {table.format} table at "{table.location}"',
            detail="They may hold rows that have been deleted or replaced.",
            hint=_HINTS[table.format].format(table.location),
        )
