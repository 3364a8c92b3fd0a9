"""Shows other engines a numeric column as text, from the first number that its decimal lacks."""

from pglake.errors import LakeError, SqlState
from pglake.iceberg import branches, counterparts, evolution
from pglake.iceberg.manifests import DATA
from pglake.iceberg.metadata import current_snapshot
from pglake.iceberg.name_mapping import FIELD_ID
from pglake.iceberg.schemas import Json
from pglake.protocol import Changes, DataFile, Definition
from pglake_sidecar.parquet.external_footers import read_footers
from pglake_sidecar.services import Services
from pglake_sidecar.wire.backends import Backend


class TextColumns:
    def __init__(self, definition: Definition, services: Services, backend: Backend) -> None:
        self._definition, self._services = definition, services
        self._ask, self._check_cancelled = backend.ask, backend.work.check_cancelled

    def updates_before(self, changes: Changes, replace: bool, metadata: Json) -> list[Json]:
        """What has to come before a snapshot with these changes."""
        texts = counterparts.only_as_text(changes["added"], self._definition["fields"])
        if not texts or not (new := texts - counterparts.shown_as_text(metadata)):
            return []
        store, removed = self._services.metadata, set(changes["removed"])
        heads = [branches.head(metadata, name) for name in branches.names(metadata)]
        for head in heads if replace else [current_snapshot(metadata), *heads]:
            files = store.listed(metadata, store.manifests(head), self._check_cancelled)
            self._require([file for file in files if file["path"] not in removed], new)
        for field in (field for field in self._definition["fields"] if field["id"] in new):
            self._ask(
                "notice",
                f'other engines will see column "{field["name"]}" as text from now on,'
                f" since it has a number that does not fit {field['counterpart']['type']}",
            )
        return evolution.schema_updates(metadata, self._definition, new)

    def check_earlier_files(self, files: list[DataFile], metadata: Json) -> None:
        """Of a snapshot that is to be current again."""
        if texts := counterparts.shown_as_text(metadata):
            self._require(files, texts)

    def _require(self, files: list[DataFile], texts: set[int]) -> None:
        """A file that has the decimal alone would be all null to other engines."""
        fields = [field for field in self._definition["fields"] if field["id"] in texts]
        data = [(file["path"], file["size"]) for file in files if file["content"] == DATA]
        for footer in read_footers(self._services.storage, data, self._check_cancelled):
            ids = {int((column.metadata or {}).get(FIELD_ID, -1)) for column in footer.columns}
            for field in fields:
                if field["counterpart"]["id"] in ids and field["id"] not in ids:
                    raise LakeError(
                        SqlState.NUMERIC_VALUE_OUT_OF_RANGE,
                        f'column "{field["name"]}" cannot have numbers that do not fit'
                        f" {field['counterpart']['type']} beside files of another engine",
                        hint="VACUUM FULL rewrites the files that the table has now.",
                    )
