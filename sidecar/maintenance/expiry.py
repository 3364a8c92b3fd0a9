"""The step of VACUUM that makes fewer manifests and snapshots."""

from typing import Any

from pglake.iceberg import branches
from pglake.iceberg.manifests import live_count
from pglake.iceberg.metadata import current_schema, current_snapshot
from pglake.iceberg.properties import is_gc_enabled
from pglake.iceberg.schemas import Json, primitive_types
from pglake.protocol import Request
from pglake_sidecar.maintenance.compaction import fewest_inputs
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.services import Services
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.writing.publishing import NextVersion


def _outdated_specs(metadata: Json) -> set[int]:
    """Those of a dropped column. Older engines cannot load a table that has one."""
    columns = primitive_types([current_schema(metadata)])
    return {
        spec["spec-id"]
        for spec in metadata["partition-specs"]
        if any(field["source-id"] not in columns for field in spec["fields"])
    }


@handler("expire")
def expire(request: Request, services: Services, backend: Backend) -> dict[str, Any]:
    """Merge manifests and expire snapshots, under the pointer lock."""
    with Uploads() as uploads:
        version = NextVersion(request, uploads, services, backend)
        writer = version.new_snapshot()
        merged = writer.merge(min(version.settings.manifests_to_merge, fewest_inputs(request)))
        manifests, outdated = services.metadata.manifests, _outdated_specs(version.metadata)
        # The next snapshot leaves out manifests that only tell of removed files.
        is_cluttered = any(
            manifest["partition_spec_id"] in outdated and not live_count(manifest)
            for manifest in manifests(current_snapshot(version.metadata))
        )
        if merged or is_cluttered:
            version.apply(writer.finish(same_rows=True))
        version.load_history()
        aging = branches.before_expiry(version.metadata) if is_gc_enabled(version.metadata) else []
        version.apply(aging)
        expired = version.expire()
        for snapshot in version.metadata["snapshots"]:
            if not outdated:
                break
            outdated -= {manifest["partition_spec_id"] for manifest in manifests(snapshot)}
        version.apply([{"action": "remove-partition-specs", "spec-ids": list(outdated)}])
        has_changed = merged or is_cluttered or aging or expired or outdated
        published = version.publish() if has_changed else None
    return {"published": published, "manifests": merged, "snapshots": expired}
