"""Counts anew the digits of numbers stored as text. Queries need them, and manifests lack them."""

import pyarrow as pa

from pglake.iceberg.manifests import DATA
from pglake.protocol import DataFile, Definition
from pglake_sidecar.metadata.file_names import is_ours
from pglake_sidecar.metadata.file_sets import FileSet
from pglake_sidecar.parquet.column_stats import count_digits, joined_digits
from pglake_sidecar.scan.engine import Engine, Query
from pglake_sidecar.scan.scans import Scan
from pglake_sidecar.table.state import TableState
from pglake_sidecar.wire.work import Work


def add_digits(files: list[DataFile], definition: Definition, engine: Engine, work: Work) -> None:
    """Each of our own data files gets the counts of them all."""
    fields = [field for field in definition["fields"] if field["kind"] == "numeric_text"]
    own = [file for file in files if file["content"] == DATA and is_ours(file["path"])]
    if not (fields and own):
        return
    scan = Scan(TableState(definition, FileSet(own)), [field["attnum"] for field in fields])
    counts: dict[str, list[int] | None] = {}
    with engine.batches(Query(lambda relations: f"FROM {relations[0]}", [scan]), work) as reader:
        for batch in reader:
            for field, column in zip(fields, batch.columns, strict=True):
                if column.null_count < len(column):
                    key, digits = str(field["id"]), count_digits(pa.chunked_array([column]))
                    counts[key] = joined_digits(counts.get(key, digits), digits)
    for file in own:
        file["columns"] = file["columns"] | {
            key: {**file["columns"].get(key, {}), "digits": digits}
            for key, digits in counts.items()
            if digits
        }
