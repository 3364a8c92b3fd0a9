"""Row lineage, since format version 3: each row's `_row_id`, and the commit that last changed it.

A file has the two columns only for rows that came from another file. The others count from the
file's "first_row_id", and have its sequence number.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pglake.protocol import DataFile, Field
from pglake_sidecar.metadata.file_sets import Ids
from pglake_sidecar.scan.engine import Engine, Query
from pglake_sidecar.scan.scans import ROW_ID, Scan
from pglake_sidecar.table.state import TableState
from pglake_sidecar.wire.work import Work

#: For a row that has none yet.
NO_ID = -1

FIELDS = [
    Field(
        id=field_id,
        name=name,
        required=False,
        kind="long",
        type="long",
        children=[],
        attnum=attnum,
        pg_type=20,
        typmod=-1,
    )
    for attnum, field_id, name in (
        (1, 2147483540, "_row_id"),
        (2, 2147483539, "_last_updated_sequence_number"),
    )
]


class Lineage(NamedTuple):
    #: Where the rows are in the table's state: what is elsewhere called their row ids.
    places: Ids
    ids: Ids
    sequences: Ids


def filled(stored: pa.Array | pa.ChunkedArray | None, inherited: Ids) -> Ids:
    if stored is None:
        return inherited
    values = stored.fill_null(NO_ID).to_numpy()
    return np.where(values == NO_ID, inherited, values)


def inherited_ids(file: DataFile, positions: Ids) -> Ids:
    first = file.get("first_row_id")
    return np.full(len(positions), NO_ID) if first is None else positions + first


def read(state: TableState, engine: Engine, work: Work, places: Ids | None = None) -> Lineage:
    """Of the rows in the state's files, or of those at some places."""
    files = state.files
    hidden = TableState(state.definition | {"fields": FIELDS}, files, state.pending)
    inputs = {} if places is None else {"wanted": pa.table({"place": places})}
    condition = "" if places is None else "WHERE row_id IN (FROM wanted)"
    query = Query(
        lambda relations: f"SELECT row_id, c1, c2 FROM {relations[0]} {condition}",
        [Scan(hidden, [1, 2, ROW_ID])],
        inputs=inputs,
    )
    with engine.batches(query, work) as reader:
        found, ids, sequences = reader.read_all().columns
    found = found.to_numpy()
    owners = files.locate(found)
    firsts = np.array([file.get("first_row_id", NO_ID) for file in files.data], np.int64)[owners]
    counted = np.where(firsts == NO_ID, NO_ID, firsts + found - files.first_rows[owners])
    ages = np.array([file.get("sequence", 0) for file in files.data], np.int64)[owners]
    return Lineage(found, filled(ids, counted), filled(sequences, ages))
