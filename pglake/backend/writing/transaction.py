"""What C asks about a table that a transaction writes: at the first row, and before the commit."""

from pglake.backend.queries import relations
from pglake.backend.runtime import postgres
from pglake.backend.runtime.calls import call
from pglake.backend.tables import branches, catalog, options
from pglake.types import clamps

#: Past these rows for a table, or these bytes for all, a transaction is a bulk load, and worth a
#: file of its own.
_MOST_BUFFERED_ROWS, _MOST_BUFFERED_BYTES = 50_000, 16 << 20
#: Of one command, to a table with indexes: so many can be fetched again without the sidecar.
_FEW_ROWS = 100
#: A restore's last row must end a snapshot: see pipelines/backlogs.py.
_IS_BEING_RESTORED = """
SELECT true FROM lake_engine.pipeline_definitions
WHERE source = $1::oid AND dumped_state IS NOT NULL
"""


def traits(relid: str) -> list[int]:
    """`Traits` in table.h. The table may be one that the running statement creates or alters."""
    table, chosen = catalog.find(int(relid)), postgres.read_latest(lambda: options.read(int(relid)))
    is_on_branch = call.uses_branches and branches.branch_of(int(relid))
    has_tids = not (catalog.is_attached(chosen) or is_on_branch)
    is_buffered = not is_on_branch and "flush_interval" in chosen
    return [
        int(has_tids),
        int(is_buffered and not postgres.value(_IS_BEING_RESTORED, relid)),
        int(clamps(chosen) or "unbounded_numeric" in chosen),
        _MOST_BUFFERED_ROWS,
        _MOST_BUFFERED_BYTES,
        _FEW_ROWS,
        int(table.definition["token"][:15] or "0", 16) if table else 0,
        int(bool(is_on_branch)),
    ]


def writer(relid: str) -> list[str]:
    return relations.iceberg_table(int(relid)).writer()


def buffer_writer(relid: str) -> list[str]:
    return relations.iceberg_table(int(relid)).buffer_writer()


def checker(relid: str) -> list[str]:
    return [relations.iceberg_table(int(relid)).checker()]


def commit(*tables: str) -> None:
    """Tables come in OID order, the order in which every transaction locks their pointers."""
    sealed = [
        relations.iceberg_table(relid).seal(pending)
        for relid, pending in catalog.pending_by_table(tables)
    ]
    for changes in sorted(filter(None, sealed), key=lambda each: not each.can_roll_back):
        changes.publish()
