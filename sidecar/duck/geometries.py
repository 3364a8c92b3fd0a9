"""Columns of geometries in memory, which are PostGIS's text."""

import pyarrow as pa
import pyarrow.compute as pc

from pglake.errors import LakeError, SqlState
from pglake_sidecar.duck import geometry_sql
from pglake_sidecar.duck.columns import computed


def wkb_of(texts: pa.ChunkedArray, srid: int | None = None) -> pa.ChunkedArray:
    """A shape that has another SRID than this keeps it inside. Without `srid`, none does."""
    may_drop = "true" if srid is None else f"{geometry_sql.srid_of('text')} = {srid:d}"
    return computed(geometry_sql.wkb_of("text", may_drop), pa.table({"text": texts}))


def srids_of(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return computed(geometry_sql.srid_of("text"), pa.table({"text": texts}))


def require_simple(shapes: pa.ChunkedArray, name: str, place: str) -> None:
    are_simple = computed(geometry_sql.is_simple("wkb"), pa.table({"wkb": shapes.drop_null()}))
    if not pc.all(are_simple, min_count=0).as_py():
        raise LakeError(
            SqlState.DATA_EXCEPTION,
            f'column "{name}" has a curve or a surface, which {place} cannot hold',
            hint="Convert it with ST_ForceSFS.",
        )
