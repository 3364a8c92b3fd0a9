"""Geometries in an exported file, as GeoParquet 1.1 has them."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from pglake.errors import LakeError, SqlState
from pglake.geometry import USUAL_SRID
from pglake.protocol import Field
from pglake_sidecar.duck.geometries import require_simple, srids_of, wkb_of
from pglake_sidecar.parquet.geospatial import Extents


def _projjson(srid: int) -> Any:
    """None stands for an unknown reference system."""
    import pyproj  # it takes a tenth of a second, and few need it

    for authority in ("EPSG", "ESRI") if srid else ():
        try:
            return pyproj.CRS.from_authority(authority, srid).to_json_dict()
        except pyproj.exceptions.CRSError:
            continue
    return None


class Geometries:
    """Only the rows tell the SRID of a query's column."""

    def __init__(self, fields: list[Field]) -> None:
        self._fields = {f["name"]: f for f in fields if f["kind"] == "geometry"}
        self._srids: dict[str, set[int]] = {name: set() for name in self._fields}

    def schema(self, schema: pa.Schema) -> pa.Schema:
        return pa.schema(f.with_type(pa.binary()) if f.name in self._fields else f for f in schema)

    def converted(self, groups: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for group in groups:
            for name, srids in self._srids.items():
                srids.update(srids_of(group[name].drop_null()).unique().to_pylist())
                if len(srids) > 1:
                    raise LakeError(
                        SqlState.DATA_EXCEPTION,
                        f'column "{name}" has the SRIDs {min(srids)} and {max(srids)},'
                        " but a column of GeoParquet can have only one",
                        hint="Convert it with ST_Transform, or cast it to text.",
                    )
                require_simple(shapes := wkb_of(group[name]), name, "GeoParquet")
                group = group.set_column(group.schema.get_field_index(name), name, shapes)
            yield group

    def measure(self, group: pa.Table, extents: Extents) -> None:
        for name in self._fields:
            extents.add(name, group[name])

    def metadata(self, extents: Extents) -> dict[str, str]:
        """For the file's footer, once its rows have been converted."""
        columns: dict[str, dict[str, Any]] = {}
        for name, field in self._fields.items():
            columns[name] = {"encoding": "WKB", "geometry_types": []}
            if (srid := next(iter(self._srids[name]), field["srid"])) != USUAL_SRID:
                columns[name]["crs"] = _projjson(srid)
            if field["type"].startswith("geography"):
                columns[name]["edges"] = "spherical"
            elif box := extents.of(name):
                columns[name]["bbox"] = box
        geo = {"version": "1.1.0", "primary_column": next(iter(columns), ""), "columns": columns}
        return {"geo": json.dumps(geo)} if columns else {}
