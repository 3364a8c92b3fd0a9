"""The SQL function that adds existing Parquet files to a table."""

from pglake.backend.access import privileges
from pglake.backend.runtime import postgres, sidecar
from pglake.backend.tables import catalog, constraints, foreign_keys, history, pointers
from pglake.errors import invalid

_MANAGED = """
SELECT path FROM unnest($1::text[]) path, (SELECT DISTINCT location FROM pglake.table_locations) _
WHERE starts_with(path, location || '/data/') OR starts_with(path, location || '/metadata/') LIMIT 1
"""


def add_files(relid_text: str, pattern: str) -> list[int]:
    relid = int(relid_text)
    privileges.require_owner(relid)
    privileges.require_access(pattern)
    postgres.rows("SELECT pglake.lock_for_maintenance($1::oid, true)", relid)
    catalog.forget(relid)
    files = sidecar.request("describe_files", table=catalog.reference(relid), pattern=pattern)
    if managed := postgres.value(_MANAGED, [file["path"] for file in files]):
        raise invalid(
            f'"{managed}" is in the folder of an Iceberg table',
            detail="VACUUM of that table may delete it.",
        )
    if files:
        foreign_keys.lock_other_ends(relid, adds=True, removes=False)
        pointers.lock_out_writers(relid, removes=False)
        if pointers.locked_pointer(relid)["version"] is None:  # this transaction has created it
            postgres.rows("SELECT pglake.keep_files($1::oid)", relid)
        published = history.change("add_files", relid, files=files)
        constraints.check_new_files(relid, published["added"])
    return [len(files)]
