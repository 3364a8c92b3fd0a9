"""Bounds the bytes of a result that DuckDB turns into Arrow at once.

Whatever batch size is asked for, each of its threads converts a whole chunk of 2,048 rows, outside
its memory limit. A join or a dictionary can repeat one long value in all of them at no cost before.

*Padding* follows each wide row with empty ones, so that no chunk is large. That takes half as long
again as reading narrow rows, so a query is first run with a *guard* instead, which only adds up the
lengths and stops the query at a chunk that is too large.
"""

import itertools
import re
import threading
from collections.abc import Iterable
from contextlib import suppress
from weakref import WeakValueDictionary

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.func import PythonUDFType
from duckdb.sqltypes import BIGINT, BOOLEAN, DuckDBPyType

from pglake.errors import SqlState
from pglake_sidecar.duck.errors import TooWide
from pglake_sidecar.duck.statements import Statement
from pglake_sidecar.lru import Lru

CHUNK_ROWS = 2048
#: The most that a value takes in Arrow, without its text or elements.
_VALUE_BYTES = 16
#: As elements of a list, of which a row may have thousands.
_NUMBER_BYTES = {"smallint": 2, "integer": 4, "float": 4, "bigint": 8, "double": 8}
#: A guard lets a narrower row pass unseen.
_WIDE_ROW = 2048
#: Padding adds an empty row for every so many bytes.
_PADDED_ROW = 512
#: While a query can start again, a guard stops it at a chunk whose wide rows take more.
_LARGE_CHUNK = 4 << 20
#: The time to bind nested lambdas doubles with each, so lists further in are measured as text.
_DEEPEST_LIST = 3
_CACHED_COLUMNS = 100_000
_LITERALS = re.compile(r"'[^']*'|\b\d+")


def _members(type_: DuckDBPyType) -> list[DuckDBPyType]:
    return [member for _, member in type_.children if isinstance(member, DuckDBPyType)]


def _fixed_bytes(type_: DuckDBPyType) -> int:
    return sum(map(_fixed_bytes, _members(type_))) if type_.id == "struct" else _VALUE_BYTES


def _sum(terms: Iterable[str | None]) -> str | None:
    """As a balanced tree, since DuckDB limits the depth of an expression."""
    known = [term for term in terms if term]
    if len(known) < 2:
        return known[0] if known else None
    half = len(known) // 2
    return f"({_sum(known[:half])} + {_sum(known[half:])})"


def _varying_bytes(value: str, type_: DuckDBPyType, depth: int = 0) -> str | None:
    """SQL for the size of a value's text and elements, if it has any."""
    match type_.id:
        case "varchar":
            return f"coalesce(strlen({value}), 0)"
        case "blob":
            return f"coalesce(octet_length({value}), 0)"
        case "struct":
            return _sum(
                _varying_bytes(f"struct_extract_at({value}, {position})", member, depth)
                for position, member in enumerate(_members(type_), 1)
            )
        case "list" | "array" | "map" if depth == _DEEPEST_LIST:
            return f"coalesce(strlen({value}::VARCHAR), 0)"
        case "list" | "array":
            return _list_bytes(value, _members(type_)[0], depth)
        case "map":
            lists = f"map_keys({value})", f"map_values({value})"
            return _sum(map(_list_bytes, lists, _members(type_), [depth] * 2))
    return None


def _list_bytes(value: str, element: DuckDBPyType, depth: int) -> str:
    size = f"len({value}) * {_NUMBER_BYTES.get(element.id) or _fixed_bytes(element)}"
    if each := _varying_bytes("e", element, depth + 1):
        size += f" + list_sum(list_transform({value}, lambda e: {each}))::BIGINT"
    return f"coalesce({size}, 0)"


class Guard:
    """Of one run of a query. DuckDB's threads ask it about each chunk that has wide rows."""

    def __init__(self, number: int, largest_chunk: int) -> None:
        self.number = number
        self._largest_chunk = largest_chunk
        self._allowed = min(_LARGE_CHUNK, largest_chunk)
        self._lock = threading.Lock()
        self.has_stopped = False

    def passes(self, widths: pa.Array) -> bool:
        # Nothing can make a chunk smaller than its widest row.
        size = pc.sum(widths).as_py() - pc.max(widths).as_py()
        with self._lock:
            self.has_stopped |= size > self._allowed
            return not self.has_stopped

    def relax(self) -> None:
        """Rows are about to go out, so from now on stopping the query fails it."""
        with self._lock:
            self.check()
            self._allowed = self._largest_chunk

    def check(self) -> None:
        if self.has_stopped:
            raise TooWide(
                SqlState.OUT_OF_MEMORY,
                "the rows of the result need more memory than the pglake sidecar may use",
                hint="Run the statement again, or raise pglake.memory_limit.",
            )


def _row_bytes(types: list[DuckDBPyType]) -> str | None:
    return _sum(_varying_bytes(f"#{position}", type_) for position, type_ in enumerate(types, 1))


def only_narrow(sql: str, types: list[DuckDBPyType]) -> str | None:
    """With one more column, which fails at any wide row. It binds much faster than a guard."""
    size = _row_bytes(types)
    return size and f"SELECT *, CASE WHEN {size} > {_WIDE_ROW} THEN error('') END FROM ({sql})"


def fixed_row_bytes(relation: duckdb.DuckDBPyRelation) -> int:
    return sum(map(_fixed_bytes, relation.types))


def has_varying_rows(relation: duckdb.DuckDBPyRelation) -> bool:
    return any(_varying_bytes("", type_) for type_ in relation.types)


class Guards:
    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._numbers = itertools.count()
        self._open: WeakValueDictionary[int, Guard] = WeakValueDictionary()
        #: Of results, by the hash of their SQL without its literals.
        self._types: Lru[int, list[DuckDBPyType]] = Lru(_CACHED_COLUMNS, len)
        database.create_function(
            "chunk_passes",
            self._passes,
            [BIGINT, BIGINT],
            BOOLEAN,
            type=PythonUDFType.ARROW,
            side_effects=True,
        )

    def new(self, largest_chunk: int) -> Guard:
        guard = Guard(next(self._numbers), largest_chunk)
        self._open[guard.number] = guard
        return guard

    def guarded(self, statement: Statement, guard: Guard) -> duckdb.DuckDBPyRelation | None:
        """With one more column. None if all rows have the same size.

        Binding is a fifth of a small query's time, so the types are first guessed from a like one.
        """
        shape = hash(_LITERALS.sub("", statement.sql))
        if guess := self._types.get(shape):
            with suppress(duckdb.BinderException):
                relation = _guarded(statement, guess, guard)
                if relation is not None and relation.types[:-1] == guess:
                    return relation
        return _guarded(statement, self._types.put(shape, statement.relation.types), guard)

    def _passes(self, numbers: pa.Array, widths: pa.Array) -> pa.Array:
        return pa.repeat(self._open[numbers[0].as_py()].passes(widths), len(widths))


def _guarded(
    statement: Statement, types: list[DuckDBPyType], guard: Guard
) -> duckdb.DuckDBPyRelation | None:
    if not (size := _row_bytes(types)):
        return None
    check = f"CASE WHEN NOT chunk_passes({guard.number}, {size}) THEN error('') END"
    return statement.cursor.sql(
        f"SELECT *, CASE WHEN {size} > {_WIDE_ROW} THEN {check} END AS guard FROM ({statement.sql})"
    )


def no_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, type_) for type_ in schema.types], schema=schema)


def unguarded(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.remove_column(batch.num_columns - 1)


def padded(statement: Statement) -> duckdb.DuckDBPyRelation:
    """With one more column, which tells rows from padding."""
    plain = statement.relation
    # Empty rows have the fixed part too.
    rows = f"1 + {_row_bytes(plain.types) or 0} // {max(_PADDED_ROW, 4 * fixed_row_bytes(plain))}"
    marked = f"SELECT *, unnest(list_resize([true], {rows})) FROM ({statement.sql})"
    is_row = f"#{len(plain.types) + 1}"
    columns = ", ".join(f"CASE WHEN {is_row} THEN #{n + 1} END" for n in range(len(plain.types)))
    return statement.cursor.sql(f"SELECT {columns}, {is_row} FROM ({marked})")


def unpadded(batch: pa.RecordBatch, names: list[str]) -> pa.RecordBatch:
    return unguarded(batch).filter(batch.columns[-1]).rename_columns(names)
