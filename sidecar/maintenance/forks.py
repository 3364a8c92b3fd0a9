"""Writes a table's rows to a new location, so that it needs no file of its original."""

from pglake.errors import LakeError, SqlState
from pglake.iceberg.metadata import current_snapshot, without_history
from pglake.iceberg.schemas import Json
from pglake.protocol import Published, Request
from pglake_sidecar.metadata.file_sets import FileSet
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.services import Services
from pglake_sidecar.table.tables import listed_files
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.writing.publishing import NextVersion
from pglake_sidecar.writing.table_writer import TableWriter


def _require_no_history_in_use(metadata: Json, request: Request) -> None:
    table, needed, head = request["name"], request["needed_sequence"], current_snapshot(metadata)
    if head and needed is not None and int(needed) < head["sequence-number"]:
        raise LakeError(
            SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
            f'cannot fork table "{table}" while a pipeline has yet to read its changes',
            detail="A fork has only the current snapshot.",
            hint="Call lake.run_pipeline() first.",
        )
    for name, ref in metadata["refs"].items():
        if ref["snapshot-id"] != metadata["current-snapshot-id"]:
            raise LakeError(
                SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
                f'cannot fork table "{table}", whose {ref["type"]} "{name}" is of another snapshot',
                detail="A fork has only the current snapshot.",
                hint=f"Drop the {ref['type']} first.",
            )


@handler("fork")
def fork(request: Request, services: Services, backend: Backend) -> Published:
    """The definition has the new uuid and location. The one snapshot keeps its id and number."""
    table = request["table"]
    old = services.metadata.metadata(table["version"])
    _require_no_history_in_use(old, request)
    listed = [
        file | {"columns": {}} for file in listed_files(table["relid"], services.storage, backend)
    ]
    blank = without_history(old)
    if head := current_snapshot(old):
        blank["last-sequence-number"] = head["sequence-number"] - 1
    with Uploads() as uploads:
        version = NextVersion(
            request | {"table": table | {"version": None}}, uploads, services, backend, blank
        )
        if head:
            files = FileSet(listed)
            writer = TableWriter(request, version.definition, uploads, services, backend.work)
            writer.add_live_rows(files, files.data)
            snapshot = version.new_snapshot(head["snapshot-id"])
            snapshot.change({"added": writer.added, "removed": []}, replace=False)
            version.apply(snapshot.finish(same_rows=False))
            version.record(writer.added, [])
            version.metadata |= {key: old[key] for key in ("refs", "last-sequence-number")}
        return version.publish() | {"removed": [file["path"] for file in listed]}
