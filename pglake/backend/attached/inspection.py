"""The functions that show a table's metadata, for an attached table as for any other source."""

from pglake.backend.access import privileges
from pglake.backend.attached.attached_tables import AttachedTable
from pglake.backend.runtime import sidecar
from pglake.backend.tables import catalog, history


def inspect(view: str, source: str) -> list[str]:
    table = catalog.find(int(source)) if history.is_oid(source) else None
    if not (table and table.is_attached):
        return history.inspect(view, source)
    privileges.require_every_row(int(source), history.SHOWS_EVERY_ROW)
    loaded = AttachedTable(int(source), table.definition).load()
    return list(sidecar.request("inspect", view=view, url=loaded["version"], loaded=loaded))
