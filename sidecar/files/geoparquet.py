"""What a Parquet file says of its geometries: in GeoParquet's metadata, or in its own types."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from pglake import geometry
from pglake.errors import LakeError
from pglake.storage import Storage
from pglake_sidecar.duck.relation_sql import file_name
from pglake_sidecar.files.listing import File
from pglake_sidecar.files.workspace import Workspace
from pglake_sidecar.lru import Lru
from pglake_sidecar.parquet.external_footers import read_footers
from pglake_sidecar.parquet.geospatial import stated_box

#: By a file's URL and version, and a column's name. Empty if the file states none.
_boxes: Lru[tuple[str, str, str], list[float]] = Lru(200_000)


class Spatial(NamedTuple):
    #: "geometry" or "geography".
    name: str
    srid: int
    #: Known to have neither Z nor M.
    is_flat: bool = False

    @property
    def postgis_type(self) -> str:
        """A type modifier rules out Z and M."""
        return f"{self.name}(Geometry,{self.srid})" if self.is_flat and self.srid else self.name


def spatial_columns(path: str, space: Workspace) -> dict[str, Spatial]:
    """By name. DuckDB has checked the metadata when it took these for geometries."""
    columns, file = {}, file_name(path)
    types = f"SELECT name, logical_type FROM parquet_schema({file}) WHERE logical_type LIKE 'Geo%'"
    for row in space.fetch(types):
        is_usual = re.search(r"crs=(<null>)?[,)]", row["logical_type"])
        srid = geometry.USUAL_SRID if is_usual else geometry.srid_of_crs(row["logical_type"])
        columns[row["name"]] = Spatial(row["logical_type"].partition("Type")[0].lower(), srid)
    for row in space.fetch(f"FROM parquet_kv_metadata({file}) WHERE key = 'geo'"):
        for name, column in json.loads(row["value"])["columns"].items():
            srid = geometry.srid_of_crs(json.dumps(column.get("crs", "OGC:CRS84")))
            is_spherical = column.get("edges", "planar") != "planar"
            shapes = column.get("geometry_types")
            is_flat = bool(shapes) and all(" " not in str(shape) for shape in shapes)
            columns[name] = Spatial("geography" if is_spherical else "geometry", srid, is_flat)
    return columns


def stated_boxes(
    files: list[File], name: str, storage: Storage, check_cancelled: Callable[[], None]
) -> list[list[float] | None]:
    """Each file's bounding box of a column, if its footer has one."""
    new = [file for file in files if _boxes.get((file.url, file.version, name)) is None]
    footers = read_footers(storage, [(file.url, file.size) for file in new], check_cancelled)
    with suppress(LakeError):  # the reader of its rows says what is wrong with a file
        for file, footer in zip(new, footers, strict=True):
            _boxes.put((file.url, file.version, name), stated_box(footer.metadata, name) or [])
    check_cancelled()
    return [_boxes.get((file.url, file.version, name)) for file in files]
