"""Parquet's geometry and geography, through Arrow's writer."""

import json
import math

import pyarrow as pa
import pyarrow.parquet as pq

from pglake import geometry
from pglake.types import family


class Wkb(pa.ExtensionType):  # type: ignore[misc]
    """Arrow writes this as Parquet's geometry or geography."""

    def __init__(self, iceberg_type: str) -> None:
        srid = geometry.srid_of_type(iceberg_type)
        self._metadata = {"crs": "OGC:CRS84" if srid == geometry.USUAL_SRID else f"srid:{srid}"}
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
    found = written[0].row_group(0).column(0).geo_statistics
    box = [found.xmin, found.ymin, found.xmax, found.ymax] if found else []
    return box if box and None not in box and all(map(math.isfinite, box)) else None


def around(box: list[float], other: list[float]) -> list[float]:
    return [*map(min, box[:2], other[:2]), *map(max, box[2:], other[2:])]
