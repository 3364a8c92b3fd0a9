"""Shows other engines a numeric column as text, from the first number that its decimal lacks."""

from collections.abc import Callable

from pglake.errors import LakeError, SqlState
from pglake.iceberg import counterparts, evolution
from pglake.iceberg.manifests import DATA
from pglake.iceberg.metadata import current_snapshot
from pglake.iceberg.name_mapping import FIELD_ID
from pglake.iceberg.schemas import Json
from pglake.protocol import Changes, DataFile, Definition, Field
from pglake_sidecar.parquet.external_footers import read_footers
from pglake_sidecar.services import Services


def require_texts(
    files: list[DataFile], fields: list[Field], services: Services, check: Callable[[], None]
) -> None:
    """A file that has the decimal alone would be all null to other engines."""
    data = [(file["path"], file["size"]) for file in files if file["content"] == DATA]
    for footer in read_footers(services.storage, data, check) if fields else ():
        ids = {int((column.metadata or {}).get(FIELD_ID, -1)) for column in footer.columns}
        for field in fields:
            if field["counterpart"]["id"] in ids and field["id"] not in ids:
                raise LakeError(
                    SqlState.NUMERIC_VALUE_OUT_OF_RANGE,
                    f'column "{field["name"]}" cannot have both numbers that are no'
                    f" {field['counterpart']['type']} and files that hold only that type",
                    detail="Another engine wrote those files.",
                    hint="Set the table's option unbounded_numeric = 'text', which rewrites them.",
                )


def updates_for(
    changes: Changes,
    replace: bool,
    metadata: Json,
    definition: Definition,
    services: Services,
    check: Callable[[], None],
) -> list[Json]:
    """What has to come before a snapshot with these changes."""
    texts = counterparts.only_as_text(changes["added"], definition["fields"])
    if not texts or not (new := texts - counterparts.shown_as_text(metadata)):
        return []
    store, removed = services.metadata, set(changes["removed"])
    files = (
        []
        if replace
        else store.listed(metadata, store.manifests(current_snapshot(metadata)), check)
    )
    staying = [file for file in files if file["path"] not in removed]
    require_texts(staying, [f for f in definition["fields"] if f["id"] in new], services, check)
    return evolution.schema_updates(metadata, definition, new)
