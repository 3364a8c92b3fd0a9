"""The settings of the writing backend, and the table options that override them."""

from pglake.errors import invalid
from pglake.iceberg import metrics_modes
from pglake.protocol import Definition, Request

_MB = 1 << 20
_PAGE_VERSIONS = {"v1": "1.0", "v2": "2.0"}
#: A row group is buffered whole, for each table being loaded.
_LARGEST_ROW_GROUP = 64 * _MB


class WriteSettings:
    def __init__(self, request: Request, definition: Definition) -> None:
        settings = {name.partition(".")[2]: value for name, value in request["settings"].items()}
        options = definition["options"]

        self.file_size = int(settings["target_file_size_mb"]) * _MB
        row_group_size = int(settings["target_row_group_size_mb"]) * _MB
        self.row_group_size = min(row_group_size, self.file_size, _LARGEST_ROW_GROUP)
        version = settings["default_parquet_version"].lower()
        if version not in _PAGE_VERSIONS:
            raise invalid(
                f'invalid value for "pg_lake_table.default_parquet_version": "{version}"',
                hint=f"Valid values are: {', '.join(_PAGE_VERSIONS)}.",
            )
        self.page_version = _PAGE_VERSIONS[version]
        self.format_version = int(options.get("format_version", 2))
        self.stats_mode = options.get("column_stats_mode", metrics_modes.USUAL)
        self.rewrite_percent = int(settings["copy_on_write_threshold"])
        if definition.get("is_copy_on_write"):
            self.rewrite_percent = 0
        self.most_position_deletes = int(settings["copy_on_write_max_delete_rows"])
        self.merge_on_write = settings["enable_manifest_merge_on_write"] == "on"
        self.manifests_to_merge = int(settings["manifest_min_count_to_merge"])
        self.manifest_size = int(settings["target_manifest_size_kb"]) << 10
        self.snapshot_age = int(options.get("max_snapshot_age", settings["max_snapshot_age"]))
