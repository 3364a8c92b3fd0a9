"""What a backend and the sidecar say to each other.

A frame is its kind and its length, as two native uint32, and then that many bytes. The backend
opens a conversation with a JSON frame whose "op" names a handler. The handler may ask questions
and send batches, and ends with one END, ERROR or DECLINE frame. Then the socket is free for the
next conversation; closing it earlier cancels the work.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NotRequired, TypedDict


class Frame(IntEnum):
    """Mirrors `FrameKind` in bridge.h."""

    #: From the backend: a request, or the answer to a question.
    JSON = ord("J")
    #: Either way: rows, laid out as arrow.h describes.
    BATCH = ord("B")
    #: `[name, *arguments]` in JSON, for the backend's `handlers.QUESTIONS`.
    #: It runs under the snapshot of the statement that opened the conversation.
    QUESTION = ord("Q")
    #: Success, with the reply in JSON.
    END = ord("Z")
    #: SQLSTATE, message, detail and hint, each ended by a zero byte.
    ERROR = ord("E")
    #: Instead of the first batch: Postgres must run this query itself, for the reason given.
    DECLINE = ord("D")


#: A row's id is its file's `first_row` plus its position there. Rows in no file yet count up from
#: here. Postgres knows a row by its TID instead, which a rewrite of the file does not change.
PENDING_ROWS = 1 << 39


class Counterpart(TypedDict):
    """A second column in files, which other engines see in place of the text."""

    id: int
    #: A decimal, or "variant".
    type: str


class Field(TypedDict):
    """A column, a member of a composite or interval, or the element of an array."""

    id: int
    name: str
    required: bool
    #: A key of `pglake.types.KINDS`.
    kind: str
    #: An Iceberg primitive such as "decimal(15, 2)", or else "list" or "struct".
    type: str
    children: list["Field"]
    attnum: int
    #: With domains resolved.
    pg_type: int
    typmod: int
    #: Others' tables: what files hold instead: "map", "list of lists" or an Iceberg primitive.
    stored: NotRequired[str]
    #: Since format version 3: the value in files that lack the field, and that for new rows.
    default: NotRequired["Bound"]
    #: Others' tables: in files that lack this struct, it is not null but has its members' defaults.
    has_default: NotRequired[bool]
    write_default: NotRequired["Bound"]
    counterpart: NotRequired[Counterpart]
    #: Of a geometry: that of all its values, or else 0.
    srid: NotRequired[int]
    #: With 0, the field id of a column in files that has each value's own.
    srid_id: NotRequired[int]


class PartitionField(TypedDict):
    source: int
    #: As the specification spells it: "identity", "day", "bucket[16]".
    transform: str


class SortField(TypedDict):
    source: int
    descending: bool
    nulls_first: bool


class Key(TypedDict):
    """A primary or unique key."""

    is_primary: bool
    fields: list[int]
    nulls_are_equal: bool
    is_deferrable: bool
    is_deferred: bool


class RecoveryProperties(TypedDict):
    """What only Postgres knows of a table. Its metadata has a copy, in case Postgres is lost."""

    schema: str
    name: str
    options: dict[str, str]
    #: By field id, where a column's "type" or "collation" is not built in: their schema and name.
    columns: dict[str, dict[str, Any]]
    keys: NotRequired[list[Key]]


class _Shape(TypedDict):
    uuid: str
    location: str
    fields: list[Field]
    last_field_id: int
    partition: list[PartitionField]
    sort: list[SortField]
    options: dict[str, str]


class Alteration(TypedDict):
    """Changes to a table's columns and layout, in the terms of the REST specification."""

    updates: list[dict[str, Any]]
    requirements: list[dict[str, Any]]


class Definition(_Shape):
    """All that DDL decides about a table. The answer to `["definition", relid]`.

    Its location is a URL with a scheme and no final slash. Its options are the user's, checked.
    """

    #: Changes whenever anything else here does.
    token: str
    #: The key is stored.
    label: NotRequired[RecoveryProperties]
    #: The field ids of the primary key, if there is one and Iceberg allows its types.
    identifier_fields: NotRequired[list[int]]
    #: The location, field ids and layout are those of a table that another catalog keeps.
    is_attached: NotRequired[bool]
    #: Of an attached table: where new files go instead of its folders "data" and "metadata".
    folders: NotRequired[dict[str, str]]
    #: Of an attached table: whether deleting rows rewrites their files.
    is_copy_on_write: NotRequired[bool]
    #: Of an attached table: what this transaction's ALTER TABLE has for its catalog.
    unsent: NotRequired[Alteration]
    #: Of a foreign table: the role whose rights its files are read with.
    reader: NotRequired[int]


class Outline(_Shape):
    """What another engine's metadata asks of a Postgres table.

    Its location is as the metadata spells it, its composites and arrays have no `pg_type`, and its
    options are those that the properties stand for, unchecked.
    """

    #: What it says of having been in Postgres. By field id, a type's OID and modifier.
    postgres_types: dict[str, list[int]]
    recovery_properties: RecoveryProperties | None
    #: Why Postgres can only read such a table.
    unwritable: str | None


#: Dates and times as Iceberg counts them, decimals unscaled, binary and uuid in hex.
Bound = bool | int | float | str | None


class ColumnStats(TypedDict, total=False):
    """Absent means unknown. Bounds leave NaN out, and those of strings may be truncated."""

    lower: Bound
    upper: Bound
    nulls: int
    nans: int
    #: Numeric stored as text, unless one is NaN or infinite: the most digits before the point,
    #: and the least and the most after it.
    digits: list[int]
    #: Of a column with a counterpart: that may lack some of its values.
    is_text_only: bool
    #: Of a geometry: the least x and y, and the greatest.
    box: list[float]


class PartitionValue(PartitionField):
    value: Bound


#: By field id, in decimal: the name in a file that has no ids, and those of the members.
Names = dict[str, tuple[str, "Names"]]


class DataFile(TypedDict):
    """A data or delete file. The question "files" is answered with a list of them."""

    #: Its URL, and unique in a version: see `vectors.path_at`.
    path: str
    #: 0 for data, 1 for position deletes, 2 for equality deletes.
    content: int
    rows: int
    size: int
    partition: list[PartitionValue]
    #: By field id, in decimal.
    columns: dict[str, ColumnStats]
    #: The one data file that deletes apply to. Without it they are shared by a partition's files.
    target: NotRequired[str]
    #: A deletion vector's [start, end) in its file.
    span: NotRequired[list[int]]
    #: In hex, a deletion vector that a Delta table has in its log.
    inline: NotRequired[str]
    #: Only others write these. The columns that equality deletes compare.
    key_ids: NotRequired[list[int]]
    keys: NotRequired[list[Field]]
    names: NotRequired[Names]
    #: Whether its footer must be mended for DuckDB. Absent until the footer has been looked at.
    is_legacy: NotRequired[bool]
    #: Only in the sidecar, until the footer has been looked at: what does that.
    examiner: NotRequired["Examiner"]
    #: Until then, whether its bounds of text, bytes and decimals may be wrong.
    may_be_old: NotRequired[bool]
    #: By field id: type and value of the identity partition columns that the file may lack.
    constants: NotRequired[dict[str, tuple[str, Bound]]]
    #: Since format version 3, if its manifest has been read: what its rows' `_row_id` counts from.
    first_row_id: NotRequired[int]
    #: In a clone: a commit that removed nothing added it, so it has no row of the source.
    is_appended: NotRequired[bool]
    #: The ids of the timestamps that it has in nanoseconds.
    nanoseconds: NotRequired[list[str]]
    #: These three are given when the file is published.
    spec_id: NotRequired[int]
    sequence: NotRequired[int]
    first_row: NotRequired[int]
    #: Its rows' TIDs: each run's first, and its count. With neither key, they are the rows' ids.
    tids: NotRequired[list[int]]
    #: In place of many runs: the [low, high) of the TIDs, and the [start, end) of them in the file.
    stored_tids: NotRequired[list[int]]


class Stream(TypedDict):
    """Rows that a transaction has sent with "stage", numbered from 0."""

    id: str
    #: How many were sent. A sidecar that has fewer was restarted, and must say so.
    length: int
    #: They may be more than a few megabytes.
    is_large: bool
    #: The [start, end) ranges that count: not rolled back, and visible to the reader.
    ranges: list[list[int]]
    #: Of all its rows, as a file lists them.
    tids: list[int]


class BufferView(TypedDict):
    """The buffered rows and the tombstones that a backend has named with "show"."""

    id: str
    rows: int
    removals: int


class Pending(TypedDict):
    """What the open transaction has done to a table, and what waits in the table's buffer."""

    #: The committed files no longer count: the table was created, truncated or rewritten.
    replaced: bool
    rows: Stream | None
    buffer: BufferView | None
    #: An index or an older snapshot may name the stream's rows.
    keeps_tids: bool
    #: Of an attached table: the runs of TIDs that the transaction has taken for its new rows.
    own_tids: list[int]
    #: The backend adds these. The result of pglake.tid_epochs, the loaded table's "flushed", and
    #: whether the reader's snapshot may be from many flushes ago.
    epochs: NotRequired[str]
    flushed: NotRequired[str]
    may_be_late: NotRequired[bool]


def removes_rows(pending: Pending | None) -> bool:
    return bool(pending and pending["buffer"] and pending["buffer"]["removals"])


Examiner = Callable[[list[DataFile], Callable[[], None]], None]


class LoadedTable(TypedDict):
    """The version of another catalog's table that a transaction works with."""

    #: Under which the sidecar keeps its metadata.
    key: str
    name: str
    version: str
    location: str
    has_snapshot: bool
    #: Whether its catalog takes no position deletes.
    is_copy_on_write: NotRequired[bool]
    rows: int
    size: int
    #: Of a buffered table: the Postgres snapshot that it is known to lack no flush of.
    snapshot: NotRequired[str | None]
    #: The property in which it lists the buffered rows that it has.
    flushed: NotRequired[str]
    #: The role whose rights its files are read with, if that is not the caller.
    reader: NotRequired[int]


class Attached(TypedDict):
    loaded: LoadedTable
    definition: Definition


class TableRef(TypedDict):
    """One state of a table. The sidecar asks for what it has not cached under these keys."""

    relid: int
    #: The definition's token.
    definition: str
    #: The metadata file, which fixes the list of files. None before the first commit.
    version: str | None
    pending: Pending | None
    #: Of a foreign table over files: its columns and options, with its path as the location.
    foreign: NotRequired[Definition]
    #: Only the committed files with row ids from here on count.
    rows_from: NotRequired[int]
    #: The files are those of this branch, and not main's.
    branch: NotRequired[str]
    #: As in pglake.pointers.
    raw_text: NotRequired[bool]
    #: For a table of another catalog, which has no "version" here.
    attached: NotRequired[Attached]


class Changes(TypedDict):
    """Files written, and the paths of those that they replace: one snapshot's worth."""

    added: list[DataFile]
    removed: list[str]


class Round(TypedDict):
    """Of compaction."""

    changes: Changes
    #: The files that were read, with their deletes at the time.
    sources: list[DataFile]


class FileRows(TypedDict):
    """The TIDs of the live rows that have come and gone with whole files, as a file lists them."""

    added: list[int]
    removed: list[int]


class Published(TypedDict):
    """The reply to "publish": what the catalog rows become."""

    version: str
    added: list[DataFile]
    removed: list[str]
    next_row: int
    #: Live rows, and bytes of live data and delete files.
    rows: int
    size: int
    #: Bytes of the files that it adds, metadata included.
    written: int
    snapshots: int
    #: Files that the new metadata no longer reaches, for the deletion queue.
    unreferenced: list[str]
    #: Rows have gone that no tombstone tells of.
    loses_rows: bool
    #: If the request said "lists_rows".
    file_rows: FileRows | None


Request = dict[str, Any]
