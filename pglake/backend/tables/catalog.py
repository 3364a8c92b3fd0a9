"""Reads the catalog tables, and stores definitions.

A table's definition is read as it is now, as Postgres reads pg_attribute; its version and files as
the statement's snapshot sees them, as Postgres reads a heap.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import NamedTuple

from pglake import __version__
from pglake.backend.access import replicated_credentials
from pglake.backend.runtime import pg_class, postgres
from pglake.backend.runtime.calls import Json, call
from pglake.errors import LakeError, SqlState, unsupported
from pglake.protocol import PENDING_ROWS, DataFile, Definition, Pending, TableRef

OBJECT_STORE = "object_store"


class Table(NamedTuple):
    definition: Definition
    text: str
    epoch: int

    @property
    def is_attached(self) -> bool:
        return is_attached(self.definition["options"])


_tables: dict[int, Table] = {}
_tables_generation = 0
#: While a table's new files are being checked, queries see only the rows from this id on.
rows_from: dict[int, int] = {}
#: The rows and bytes that each attached table had when this connection last looked.
attached_sizes: dict[int, list[int]] = {}


def is_attached(options: dict[str, str]) -> bool:
    """Whether another catalog keeps the table's versions."""
    chosen = options.get("catalog", "postgres")
    return options.get("read_only") == "true" if chosen == OBJECT_STORE else chosen != "postgres"


def find(relid: int) -> Table | None:
    global _tables_generation
    if _tables_generation != call.generation:
        _tables.clear()
        _tables_generation = call.generation
    if relid not in _tables:
        sql = "SELECT definition::text, epoch FROM pglake.tables WHERE relid = $1::oid"
        found = postgres.read_latest(lambda: postgres.rows(sql, relid))
        if not found:
            return None
        text = found[0]["definition"]
        _tables[relid] = Table(json.loads(text), text, found[0]["epoch"])
    return _tables[relid]


def forget(relid: int) -> None:
    _tables.pop(relid, None)


def store(relid: int, definition: Definition, rewritten: bool = False) -> None:
    postgres.execute_latest(
        """UPDATE pglake.tables SET definition = $2::json, epoch = epoch + $3::bool::int
           WHERE relid = $1::oid""",
        relid,
        json.dumps(definition, ensure_ascii=False),  # only a UTF-8 database can take escapes apart
        rewritten,
    )
    forget(relid)


def token_of(definition: Definition) -> str:
    return sha256(json.dumps(definition | {"token": ""}).encode()).hexdigest()[:32]


def table(relid: int) -> Table:
    found = find(relid)
    if found is None:
        raise LakeError(
            SqlState.WRONG_OBJECT_TYPE, f'"{pg_class.name_of(relid)}" is not an Iceberg table'
        )
    return found


@contextmanager
def only_rows_of(relid: int, added: list[DataFile]) -> Iterator[None]:
    """Meanwhile the table's scans read only these files, which are its newest."""
    rows_from[relid] = min(
        (file.get("first_row", PENDING_ROWS) for file in added), default=PENDING_ROWS
    )
    try:
        yield
    finally:
        del rows_from[relid]


def require_managed(relid: int) -> None:
    if (found := find(relid)) and found.is_attached:
        raise unsupported(
            f'the files and history of "{pg_class.name_of(relid)}" belong to another catalog'
        )


def require_no_pending(relid: int) -> None:
    if postgres.value("SELECT pglake.has_pending($1::oid)", relid):
        raise LakeError(
            SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
            f'table "{pg_class.name_of(relid)}" has uncommitted changes',
            hint="Commit them first: a table gets its snapshot when the transaction commits.",
        )


def require_latest(relid: str | int) -> None:
    """For a transaction that may read a version of its own making.

    A snapshot that misses the commit before that one would see the files of neither version, and
    the sidecar would keep that list for other readers.
    """
    sql = "SELECT version FROM pglake.pointers WHERE relid = $1::oid"
    latest = postgres.read_latest(lambda: postgres.rows(sql, relid))
    if postgres.rows(sql, relid) != latest:
        message = "could not serialize access due to concurrent update"
        raise LakeError(SqlState.SERIALIZATION_FAILURE, message)


def reference(relid: int, pending: Pending | None = None) -> TableRef:
    """A managed table as the current snapshot sees it. One created since is empty."""
    replicated_credentials.receive()
    require_managed(relid)
    current = table(relid)
    version, raw_text = None, False
    if not (pending and pending["replaced"]):
        for seen in postgres.rows(
            """SELECT p.version, p.raw_text, t.epoch FROM pglake.pointers p, pglake.tables t
               WHERE p.relid = $1::oid AND t.relid = $1::oid""",
            relid,
        ):
            if seen["epoch"] != current.epoch:
                name = pg_class.name_of(relid)
                raise LakeError(
                    SqlState.SERIALIZATION_FAILURE,
                    "could not serialize access due to concurrent ALTER TABLE",
                    detail=f'Table "{name}" was rewritten after this snapshot was taken.',
                )
            version, raw_text = seen["version"], seen["raw_text"]
    token = current.definition["token"]
    found: TableRef = {"relid": relid, "definition": token, "version": version, "pending": pending}
    if raw_text:
        found["raw_text"] = True
    return found | {"rows_from": rows_from[relid]} if relid in rows_from else found


def pending_by_table(arguments: tuple[str, ...]) -> list[tuple[int, Pending | None]]:
    """C describes tables as an OID followed by JSON."""
    pairs = zip(arguments[::2], arguments[1::2], strict=True)
    return [(int(relid), json.loads(pending)) for relid, pending in pairs]


def stored_columns(relid: str) -> list[int]:
    return [field["attnum"] for field in table(int(relid)).definition["fields"]]


def size(relid: str | int) -> list[int]:
    if int(relid) in attached_sizes:
        return attached_sizes[int(relid)]
    sql = "SELECT row_count, size FROM pglake.pointers WHERE relid = $1::oid"
    return next((list(row.values()) for row in postgres.rows(sql, relid)), [0, 0])


def table_size(relid: str) -> list[int]:
    table(int(relid))
    return size(relid)[1:]


def version() -> list[str]:
    return [__version__]


def definition(relid: int) -> Json:
    return Json(table(relid).text)


def files(relid: int, after: str, limit: int) -> Json:
    """The next ones by path. In pages, so that a backend's memory does not grow with the table."""
    sql = """SELECT string_agg(file::text, ',' ORDER BY path)
             FROM (SELECT path, file FROM pglake.files WHERE relid = $1::oid AND path > $2
                   ORDER BY path LIMIT $3::int) page"""
    return Json(f"[{postgres.value(sql, relid, after, limit) or ''}]")
