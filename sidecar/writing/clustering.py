"""Orders rows by partition and then by the table's sort order. DuckDB spills what does not fit."""

import threading
from collections.abc import Generator, Iterable, Iterator
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pglake.errors import LakeError, SqlState
from pglake.iceberg import columns, transforms
from pglake.protocol import Definition, PartitionField, PartitionValue
from pglake_sidecar.duck.geometries import z_order
from pglake_sidecar.scan.engine import Engine, Query
from pglake_sidecar.wire.work import Work

Run = tuple[list[PartitionValue], pa.RecordBatch]

MOST_PARTITIONS = 100_000

#: In bytes: what any writer may order in memory, the most that one may, and a batch of the result.
_FEW_ROWS, _MANY_ROWS, _BATCH_SIZE = 4 << 20, 256 << 20, 4 << 20
#: Held by the one writer that has more than a few rows in memory.
_turn = threading.Lock()


def _bare(type_: pa.DataType) -> pa.DataType:
    """The same memory layout, as a type that passes through DuckDB unchanged."""
    if isinstance(type_, pa.BaseExtensionType):
        return type_.storage_type
    if pa.types.is_struct(type_):
        return pa.struct([(f"f{i}", _bare(member.type)) for i, member in enumerate(type_)])
    if pa.types.is_list(type_):
        return pa.list_(_bare(type_.value_type))
    if pa.types.is_temporal(type_) or pa.types.is_floating(type_):
        return pa.int32() if type_.bit_width == 32 else pa.int64()
    return type_


def _gather(head: list[pa.RecordBatch], batches: Iterator[pa.RecordBatch], most_bytes: int) -> bool:
    """Add batches until there are more than so many bytes. True if all of them fit."""
    size = sum(batch.nbytes for batch in head)
    for batch in batches:
        head.append(batch)
        if (size := size + batch.nbytes) > most_bytes:
            return False
    return True


def _drained(batches: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    batches.reverse()
    while batches:
        yield batches.pop()


class Clustering:
    """While it is being sorted, a batch is its partition keys, its sort keys and its columns."""

    def __init__(self, definition: Definition, schema: pa.Schema, memory: int) -> None:
        """`memory` is for rows on their way into files."""
        self._definition, self._schema = definition, schema
        self._room = min(memory // 2, _MANY_ROWS)
        self._index = {field["id"]: i for i, field in enumerate(definition["fields"])}
        self._types = {field["id"]: field["type"] for field in definition["fields"]}
        self._directions = ["ASC"] * len(definition["partition"]) + [
            ("DESC" if key["descending"] else "ASC")
            + (" NULLS FIRST" if key["nulls_first"] else " NULLS LAST")
            for key in definition["sort"]
        ]

    def runs(
        self, batches: Iterable[pa.RecordBatch], engine: Engine, work: Work
    ) -> Generator[Run, None, None]:
        """Rows of one partition each. Those of the same partition follow one another."""
        if not self._directions:
            yield from (([], batch) for batch in batches)
            return
        keyed = self._limited(map(self._with_keys, batches))
        head: list[pa.RecordBatch] = []
        has_turn = False
        try:
            is_whole = _gather(head, keyed, _FEW_ROWS)
            # DuckDB alone orders values as Postgres does. Partitions need only be kept together.
            is_grouping = not self._definition["sort"]
            if is_grouping and not is_whole and (has_turn := _turn.acquire(blocking=False)):
                is_whole = _gather(head, keyed, self._room)
            if is_whole and sum(map(len, head)) < 2:
                ordered = iter(head)
            elif is_whole and is_grouping:
                ordered = self._grouped(head)
            else:
                ordered = self._sorted(head[0].schema, chain(_drained(head), keyed), engine, work)
            for batch in ordered:
                yield from self._split(batch)
        finally:
            if has_turn:
                _turn.release()

    def _grouped(self, batches: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Quicker than DuckDB, which copies each row in and out and sorts it whole."""
        rows = pa.concat_batches(list(_drained(batches)))
        keys = rows.schema.names[: len(self._directions)]
        order = pc.sort_indices(rows, [(key, "ascending") for key in keys])
        step = max(len(rows) * _BATCH_SIZE // max(rows.nbytes, 1), 1)
        for start in range(0, len(rows), step):
            yield rows.take(order[start : start + step])

    def _with_keys(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = []
        for field in self._definition["partition"]:
            source = batch.column(self._index[field["source"]])
            key = columns.apply(field["transform"], self._types[field["source"]], source)
            arrays.append(key.view(_bare(key.type)))  # as bits, -0 and 0 are two partitions
        for order in self._definition["sort"]:
            index = self._index[order["source"]]
            is_shape = self._definition["fields"][index]["kind"] == "geometry"
            arrays.append((z_order if is_shape else columns.plain)(batch.column(index)))
        arrays += [column.view(_bare(column.type)) for column in batch.columns]
        return pa.RecordBatch.from_arrays(arrays, [f"c{i}" for i in range(len(arrays))])

    def _limited(self, keyed: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Refuses too many partitions before the first has its file."""
        names = [f"c{i}" for i in range(len(self._definition["partition"]))]
        keys: list[pa.RecordBatch] = []
        unchecked = 0

        def check() -> list[pa.RecordBatch]:
            distinct = pa.Table.from_batches(keys).group_by(names, use_threads=False).aggregate([])
            if distinct.num_rows > MOST_PARTITIONS:
                raise LakeError(
                    SqlState.PROGRAM_LIMIT_EXCEEDED,
                    f"a commit cannot write to more than {MOST_PARTITIONS} partitions of a table",
                    hint="Partition more coarsely, such as by day(column) or bucket(N, column).",
                )
            return list(distinct.to_batches())

        for batch in keyed:
            if names:
                keys.append(batch.select(names))
                if (unchecked := unchecked + batch.num_rows) > MOST_PARTITIONS:
                    keys, unchecked = check(), 0
            yield batch
        if sum(map(len, keys)) > MOST_PARTITIONS:
            check()

    def _sorted(
        self, schema: pa.Schema, batches: Iterator[pa.RecordBatch], engine: Engine, work: Work
    ) -> Iterator[pa.RecordBatch]:
        failures: list[Exception] = []

        def source() -> Iterator[pa.RecordBatch]:
            # DuckDB would keep only the text of an error.
            try:
                yield from batches
            except Exception as error:
                failures.append(error)

        order = ", ".join(f"c{i} {direction}" for i, direction in enumerate(self._directions))
        inputs = {"unsorted": pa.RecordBatchReader.from_batches(schema, source())}
        query = Query(lambda _: f"SELECT * FROM unsorted ORDER BY {order}", [], inputs=inputs)
        with engine.batches(query, work) as reader:
            for batch in reader:
                if failures:
                    break
                yield batch.cast(schema)
        if failures:
            raise failures[0]

    def _split(self, batch: pa.RecordBatch) -> Iterator[Run]:
        if not batch.num_rows:
            return
        stored = zip(batch.columns[len(self._directions) :], self._schema, strict=True)
        arrays = [column.view(field.type) for column, field in stored]
        rows = pa.RecordBatch.from_arrays(arrays, schema=self._schema)
        is_change = np.zeros(batch.num_rows - 1, np.bool_)
        for key in batch.columns[: len(self._definition["partition"])]:
            before, after = key[:-1], key[1:]
            differs = pc.coalesce(
                pc.not_equal(before, after), pc.xor(before.is_null(), after.is_null())
            )
            is_change |= differs.to_numpy(zero_copy_only=False)
        starts = [0, *(np.flatnonzero(is_change) + 1).tolist()]
        values = [self._values(field, rows, starts) for field in self._definition["partition"]]
        for (start, end), *partition in zip(pairwise([*starts, len(rows)]), *values, strict=True):
            yield partition, rows[start:end]

    def _values(
        self, field: PartitionField, rows: pa.RecordBatch, positions: list[int]
    ) -> Iterator[PartitionValue]:
        source, transform = field["source"], field["transform"]
        for bound in columns.bounds_of(rows.column(self._index[source]).take(positions)):
            value = transforms.apply(transform, self._types[source], bound)
            yield PartitionValue(source=source, transform=transform, value=value)
