"""Parquet's geometry and geography, through Arrow's writer."""

import json
import math
from contextlib import suppress
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pglake import geometry
from pglake.types import family

_USUAL = "OGC:CRS84"


class Wkb(pa.ExtensionType):  # type: ignore[misc]
    """Arrow writes this as Parquet's geometry or geography."""

    def __init__(self, iceberg_type: str) -> None:
        srid = geometry.srid_of_type(iceberg_type)
        self._metadata = {"crs": _USUAL if srid == geometry.USUAL_SRID else f"srid:{srid}"}
        if family(iceberg_type) == "geography":
            self._metadata["edges"] = "spherical"
        super().__init__(pa.binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self) -> bytes:
        return json.dumps(self._metadata).encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: pa.DataType, serialized: bytes) -> "Wkb":
        stated = json.loads(serialized)
        name = "geography" if "edges" in stated else "geometry"
        return cls(geometry.iceberg_type(name, geometry.srid_of_crs(stated["crs"])))


def bounding_box(shapes: pa.ChunkedArray) -> list[float] | None:
    """Of WKB: the least x and y, and the greatest. Only Arrow's Parquet writer works that out."""
    if isinstance(shapes.type, pa.ExtensionType):
        shapes = pa.chunked_array([chunk.storage for chunk in shapes.chunks], pa.binary())
    written: list[pq.FileMetaData] = []
    pq.write_table(
        pa.table({"shape": Wkb("geometry").wrap_array(shapes)}),
        pa.MockOutputStream(),
        len(shapes),
        compression="none",
        use_dictionary=False,
        store_schema=False,
        metadata_collector=written,
    )
    return _box_in_statistics(written[0], 0)


def _described(footer: pq.FileMetaData, name: str) -> Any:
    return json.loads((footer.metadata or {})[b"geo"])["columns"][name]


def stated_srid(footer: pq.FileMetaData, column: pq.ColumnSchema) -> int:
    """0 if the file does not tell."""
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        return geometry.srid_of_crs(json.dumps(_described(footer, column.name).get("crs", _USUAL)))
    type_ = json.loads(column.logical_type.to_json())
    return geometry.srid_of_crs(str(type_.get("crs", _USUAL))) if "Geo" in type_["Type"] else 0


def stated_box(footer: pq.FileMetaData, name: str) -> list[float] | None:
    """Of a column of a file, as GeoParquet's metadata or Parquet's statistics have it."""
    with suppress(LookupError, TypeError, ValueError):
        box = _described(footer, name)["bbox"]
        return _checked([*box[:2], *box[len(box) // 2 :][:2]]) if len(box) in (4, 6, 8) else None
    paths = [footer.schema.column(index).path for index in range(footer.num_columns)]
    return _box_in_statistics(footer, paths.index(name)) if name in paths else None


def _box_in_statistics(footer: pq.FileMetaData, index: int) -> list[float] | None:
    groups = map(footer.row_group, range(footer.num_row_groups))
    found = (group.column(index).geo_statistics for group in groups)
    boxes = [each and _checked([each.xmin, each.ymin, each.xmax, each.ymax]) for each in found]
    return reduce(around, filter(None, boxes)) if boxes and all(boxes) else None


def _checked(box: list[Any]) -> list[float] | None:
    """One that crosses the antimeridian has its ends the other way round."""
    is_known = None not in box and all(map(math.isfinite, box))
    return list(map(float, box)) if is_known and box[0] <= box[2] and box[1] <= box[3] else None


def around(box: list[float], other: list[float]) -> list[float]:
    return [*map(min, box[:2], other[:2]), *map(max, box[2:], other[2:])]


class Extents:
    """The bounding boxes of columns whose values come in parts."""

    def __init__(self) -> None:
        self._boxes: dict[int | str, list[float] | None] = {}

    def add(self, column: int | str, shapes: pa.ChunkedArray) -> None:
        if shapes.null_count < len(shapes):
            box = bounding_box(shapes)
            known = self._boxes.get(column, box)
            self._boxes[column] = known and box and around(known, box)

    def of(self, column: int | str) -> list[float] | None:
        return self._boxes.get(column)
