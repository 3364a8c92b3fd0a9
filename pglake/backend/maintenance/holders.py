"""Whatever keeps a purge from removing deleted rows, and what a user can do about each."""

from pglake.backend.runtime import pg_class, postgres
from pglake.errors import LakeError, SqlState

_MOST_SHOWN = 20
_END_OR_WAIT = 'End long transactions, or give the purge a longer "wait".'

#: By kind: what it is, and the way out.
_KINDS = {
    "tag": ('Tag "{name}" of "{table}" has deleted rows.', "Drop the tag."),
    "branch": ('Branch "{name}" of "{table}" has deleted rows.', "Publish or drop the branch."),
    "pipeline": (
        'Pipeline {name} keeps a snapshot of "{table}" with deleted rows.',
        'Run the pipeline, or give the purge a "wait" that is longer than its interval.',
    ),
    "stream": (
        'A snapshot of "{table}" with deleted rows was kept for a streaming writer, or for a'
        " branch that has moved since.",
        "Let any streaming writers commit again.",
    ),
    "gc": (
        'The property "gc.enabled" of "{table}" forbids deleting its files.',
        'Remove "gc.enabled" with the engine that set it.',
    ),
    "clone": (
        'Clone "{name}" may have rows that were deleted from "{table}".',
        "Drop the clone, or delete the rows there too and purge it.",
    ),
    "heap clone": (
        'Clone "{name}" has heap partitions, which may have rows that were deleted from "{table}".',
        "Drop the clone.",
    ),
    "borrower": (
        'A clone at "{name}" keeps earlier files of "{table}".',
        "Drop that clone, in each database that has it.",
    ),
    "dropped": (
        'Dropped table "{name}" has not been removed.',
        "Purge as the owner of the database.",
    ),
    "database": (
        'Database "{name}" shares earlier files of "{table}".',
        "Drop that database. If it is the original of this one, then run"
        " lake_engine.adopt_files().",
    ),
    "cluster": (
        'A copy of the cluster, or its original, shares earlier files of "{table}". Its name in'
        ' the folder "holds" and in its files is "{name}".',
        "Discard that copy and delete its markers. If it is the original, run"
        " lake_engine.adopt_files().",
    ),
    "twin": (
        'A clone of this machine shares earlier files of "{table}".',
        "Discard that machine, and run lake_engine.adopt_files().",
    ),
    "reboot": (
        'This machine has just started, and may be a clone that shares the files of "{table}".',
        "Wait three hours, or run lake_engine.adopt_files() if it is no clone.",
    ),
    "file": (
        'File "{name}" may have rows of "{table}", but is not for pglake to delete.',
        "Delete the file yourself.",
    ),
    "foreign": (
        'Partition "{table}" is a foreign table.',
        "Purge the other partitions one by one.",
    ),
    "move": (
        'Partition "{table}" is being moved to Iceberg, and its copy may have deleted rows.',
        "Wait until it has been moved.",
    ),
    "transaction": ("{name} may still read deleted rows.", _END_OR_WAIT),
    "busy": ('"{name}" was in use, and could not be rewritten.', _END_OR_WAIT),
}
_PIPELINES = """
SELECT string_agg(format('"%s"', pipeline), ', ' ORDER BY pipeline) FROM pglake.pipeline_progress p
WHERE source = $1::oid AND needed_sequence = (SELECT min(needed_sequence)
                                              FROM pglake.pipeline_progress WHERE source = $1::oid)
"""
_OLD_TRANSACTIONS = """
SELECT format('The transaction of process %s', pid) AS name FROM pg_stat_activity
WHERE pid <> pg_backend_pid()
      AND (age(backend_xid) >= age($1::xid8::xid)
           OR age(backend_xmin) >= age($1::xid8::xid) AND datname = current_database() IS NOT FALSE)
UNION ALL
SELECT format('Prepared transaction "%s"', gid) FROM pg_prepared_xacts
WHERE age(transaction) >= age($1::xid8::xid)
UNION ALL
SELECT format('Replication slot "%s"', slot_name) FROM pg_replication_slots
WHERE age(xmin) >= age($1::xid8::xid)
"""


class Holders:
    def __init__(self) -> None:
        #: The locations of live clones, which are judged by their rows and not by their files.
        self.examined: set[str] = set()
        #: The kind of each, by its description.
        self._found: dict[str, str] = {}

    def add(self, kind: str, name: str, relid: int = 0) -> None:
        if kind == "pipeline":
            name = postgres.value(_PIPELINES, relid)
        if not (kind == "borrower" and name in self.examined):
            self._found[_KINDS[kind][0].format(name=name, table=pg_class.name_of(relid))] = kind

    def add_if_restorable(self, uuid: str) -> None:
        sql = "SELECT table_name FROM pglake.dropped_tables WHERE uuid = $1::uuid"
        if name := postgres.value(sql, uuid):
            self.add("dropped", name)

    def add_old_transactions(self, xid: str) -> None:
        names = [row["name"] for row in postgres.rows(_OLD_TRANSACTIONS, xid)]
        for name in names or ["An earlier transaction"]:
            self.add("transaction", name)

    def require_none(self, table: str, counts: list[int]) -> None:
        if not self._found:
            return
        lines = list(self._found)[:_MOST_SHOWN]
        if more := len(self._found) - len(lines):
            lines.append(f"There are {more} more.")
        lines.append(
            "The purge has rewritten {} files, expired {} snapshots, deleted {} files and removed"
            " {} dropped tables.".format(*counts)
        )
        steps = dict.fromkeys(_KINDS[kind][1] for kind in self._found.values())
        raise LakeError(
            SqlState.DEPENDENT_OBJECTS_STILL_EXIST,
            f'could not remove all deleted rows of "{table}"',
            detail="\n".join(lines),
            hint=" ".join([*steps, "Then purge again."]),
        )
