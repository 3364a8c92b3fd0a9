"""Tells managed, attached and foreign tables apart.

Few connections meet the last two, so their modules are imported when one does.
"""

import json

from pglake.backend.runtime.calls import call
from pglake.backend.tables import branches, catalog
from pglake.backend.tables.kinds import IcebergTable
from pglake.backend.tables.managed_tables import ManagedTable
from pglake.protocol import Pending, TableRef


def iceberg_table(relid: int) -> IcebergTable:
    table = catalog.table(relid)
    if table.is_attached:
        from pglake.backend.attached.attached_tables import AttachedTable

        return AttachedTable(relid, table.definition)
    if call.uses_branches and (name := branches.branch_of(relid)):
        return branches.Branch(relid, table.definition, name)
    return ManagedTable(relid, table.definition)


def reference(relid: int, pending: Pending | None = None) -> TableRef:
    if catalog.find(relid) is None:
        from pglake.backend.files import foreign_tables

        if foreign := foreign_tables.reference(relid):
            return foreign
    if call.uses_branches:
        branches.require_same_branch(relid)
    return iceberg_table(relid).reference(pending)


def references(*tables: str) -> list[str]:
    named = catalog.pending_by_table(tables)
    return [json.dumps([reference(relid, pending) for relid, pending in named])]
