"""The tables, inputs and parameters of one request, as the translator and the engine see them."""

import json
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import pyarrow as pa

from pglake.errors import LakeError, SqlState
from pglake.protocol import Definition, Field, Frame, Request, TableRef
from pglake.translate.tree import datums
from pglake.translate.tree.environment import Reach, Translation, Unpushable
from pglake.translate.tree.nodes import Node, parse_constant
from pglake.translate.tree.oids import INT4, INT8, JSONB, TEXT
from pglake.translate.tree.queries import RELATION, is_input, outputs
from pglake.types import KINDS, MOMENTS, SPELLED_KINDS
from pglake_sidecar.duck.results import Spool
from pglake_sidecar.files.foreign_tables import foreign_state
from pglake_sidecar.lru import Lru
from pglake_sidecar.parquet.column_stats import count_digits
from pglake_sidecar.query import change_feed
from pglake_sidecar.scan.engine import Query
from pglake_sidecar.scan.scans import Scan
from pglake_sidecar.services import Services
from pglake_sidecar.table import history
from pglake_sidecar.table.reach import reach_of
from pglake_sidecar.table.state import TableState
from pglake_sidecar.wire import batches
from pglake_sidecar.wire.backends import Backend

_INT8_ARRAY = 1016
_FOREVER = 1 << 63
_FEWEST_DIGITS = (1, 0, 0)

#: By database.
_facts: Lru[int, dict[Any, Any]] = Lru(1000)


class UnknownValue(Unpushable):
    """The backend could not evaluate a parameter, or not yet."""


class _Layout(NamedTuple):
    fields: list[Field]
    spec: str


class QuerySources:
    """An `Environment`. Without "parameters" the request is being planned."""

    def __init__(self, request: Request, services: Services, backend: Backend) -> None:
        self.time_zone: str = request["time_zone"]
        self.facts = _facts.get(request["database"]) or _facts.put(request["database"], {})
        #: Who is asked. A shared scan puts here the process that draws from it.
        self.backend = backend
        self._request, self._services = request, services
        self.tids = services.tables.tids
        self._values: list[str | None] | None = request.get("parameters")
        self._references: dict[int, TableRef] = {ref["relid"]: ref for ref in request["tables"]}
        self.tables = {
            relid: foreign_state(ref["foreign"], services, backend)
            if "foreign" in ref
            else services.tables.resolve(ref, backend)
            for relid, ref in self._references.items()
        }
        self._inputs: dict[int, pa.Table] = {}
        #: False once a translation depends on more than `signature`.
        self.is_cacheable = True

    @property
    def signature(self) -> Hashable:
        """All that a translation depends on, beside the query."""
        return self._circumstances, tuple(self._values or ())

    def signature_with(self, parameters: list[int]) -> Hashable:
        """For a translation that depends on no other parameters than these."""
        values = self._values or []
        return self._circumstances, *(values[n - 1] for n in parameters if n <= len(values))

    @cached_property
    def _circumstances(self) -> Hashable:
        tables = tuple(
            (state.definition["token"], *map(state.digits, _numerics_as_text(state)))
            for state in self.tables.values()
        )
        raw = tuple("raw_text" in table for table in self._references.values())
        reaches = tuple(self._reaches.values())
        return self._request["database"], self.time_zone, tables, raw, reaches

    @cached_property
    def _reaches(self) -> dict[tuple[int, int], Reach]:
        """By relid and attnum. A foreign table refuses by itself what it cannot vouch for."""
        return {
            (relid, attnum): reach_of(state, attnum)
            for relid, state in self.tables.items()
            if "foreign" not in self._references[relid]
            for attnum, field in state.fields.items()
            if field["kind"] in MOMENTS
        }

    def ask(self, question: str, /, *arguments: Any) -> Any:
        # Answers that cannot change are in `facts` the next time.
        self.is_cacheable = False
        return self.backend.ask(question, *arguments)

    def fields(self, entry: Node, /) -> Sequence[Field] | None:
        if is_input(entry.get("subquery")):
            return self._layout(entry.subquery).fields
        if entry.rtekind == RELATION and entry.relid in self.tables and self._is_readable(entry):
            fields = self.tables[entry.relid].definition["fields"]
            return _unparsed(fields) if "raw_text" in self._references[entry.relid] else fields
        return None

    def may_pass_raw_text(self, translation: Translation, target: Definition) -> bool:
        """Whether rows could reach the table with text that Postgres would have spelled anew."""
        raw = {
            relid: self.tables[relid]
            for relid, reference in self._references.items()
            if "raw_text" in reference
        }
        if any(state.definition["uuid"] == target["uuid"] for state in raw.values()):
            return False
        read = [
            field
            for scan in translation.scans
            if scan.entry.get("relid") in raw
            for attnum, field in raw[scan.entry.relid].fields.items()
            if attnum in scan.attnums
        ]
        return all(_unparsed(fields) != fields for fields in (read, target["fields"]))

    def digits(self, entry: Node, attnum: int, /) -> Sequence[int] | None:
        if entry.rtekind == RELATION and not entry.get("version"):
            return self.tables[entry.relid].digits(attnum)
        if self._values is None:
            return _FEWEST_DIGITS
        self.is_cacheable = False
        if entry.rtekind == RELATION:
            return self._state(entry).digits(attnum)
        column = self._input(entry.subquery).column(f"c{attnum}")
        return _FEWEST_DIGITS if column.null_count == len(column) else count_digits(column)

    def reach(self, entry: Node, attnum: int, /) -> Reach:
        if entry.rtekind != RELATION or entry.get("version"):
            return Reach.UNKNOWN
        return self._reaches.get((entry.relid, attnum), Reach.ORDINARY)

    def parameter(self, param: Node, /) -> Node | None:
        if self._values is None:
            return None
        if param.paramid > len(self._values) or (text := self._values[param.paramid - 1]) is None:
            raise UnknownValue("a value that Postgres could not compute in advance")
        return parse_constant(text)

    def bind(self, translation: Translation) -> Query:
        """The translation with the rows that it reads."""
        scans, inputs, names = [], {}, []
        each = zip(translation.scans, translation.derived or repeat(()), strict=False)
        for (entry, attnums, predicate, filter), derived in each:
            if entry.rtekind == RELATION:
                state = self._state(entry)
                scans.append(Scan(state, attnums, predicate, filter=filter, derived=derived))
                names.append("")
            else:
                names.append(f"input_{entry.subquery.querySource}")
                inputs[names[-1]] = self._input(entry.subquery)

        def fill(relations: list[str]) -> str:
            tables = iter(relations)
            return translation.fill([name or next(tables) for name in names], are_filtered=True)

        return Query(fill, scans, self._request["settings"], inputs)

    def _is_readable(self, entry: Node) -> bool:
        """The backend says which tables have children or columns that the sidecar lacks."""
        relations = self._request.get("relations")
        return relations is None or [entry.relid, entry.inh, "iceberg"] in relations

    def _state(self, entry: Node) -> TableState:
        version = entry.get("version")
        if version is None:
            return self.tables[entry.relid]
        constant = self.parameter(version) if version.tag == "PARAM" else version
        assert constant is not None
        if constant.constisnull:
            raise LakeError(SqlState.INVALID_PARAMETER_VALUE, "a table's version cannot be null")
        if constant.consttype == _INT8_ARRAY:
            start, end, side = datums.decode_array(INT8, constant.constvalue.data)
            parts = change_feed.between(
                self._references[entry.relid], start, end, self._services, self.backend
            )
            if side not in range(len(parts)):
                raise LakeError(SqlState.INVALID_PARAMETER_VALUE, "changes have no such part")
            return parts[int(side)]
        when = datums.decode(constant.consttype, constant.constvalue.data)
        name = {INT8: "snapshot", TEXT: "tag"}.get(constant.consttype)
        if name is None:
            name, when = "time_ms", min(max(when, -_FOREVER), _FOREVER) // 1000
        return history.state_as_of(
            self._references[entry.relid],
            {name: when},
            self._services.metadata,
            self._services.locations,
            self._services.tables,
            self.backend,
        )

    def _layout(self, query: Node) -> _Layout:
        """An input has a Var for each column that is used, and nulls in between."""
        used = [target for target in outputs(query) if target.expr.tag == "VAR"]
        types = [(t.resno, t.expr.vartype, t.expr.vartypmod) for t in used] or [(1, INT4, -1)]
        key = ("input", *types)
        if key not in self.facts:
            if (answer := self.ask("input_columns", types)) is None:
                raise Unpushable("a column of a type that the sidecar cannot be sent")
            layout = _Layout(*answer)
            if any(field["children"] for field in layout.fields):
                return layout  # ALTER TYPE may change it
            self.facts[key] = layout
        result: _Layout = self.facts[key]
        return result

    def _input(self, query: Node) -> pa.Table:
        """Has the backend run the query, once. EXPLAIN runs nothing."""
        mark = query.querySource
        if mark not in self._inputs:
            fields, spec = self._layout(query)
            schema = batches.arrow_schema(fields)
            with Spool(self._services.cache.temp_path) as spool:
                if self._request["op"] != "explain":
                    spool.fill(self._receive(mark, spec, schema))
                self._inputs[mark] = spool.table(schema)
        return self._inputs[mark]

    def _receive(self, mark: int, spec: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        self.backend.send(Frame.JSON, json.dumps({"input": [str(mark), spec]}).encode())
        while payload := self.backend.receive_batch():
            yield batches.decode(payload, schema)


def _unparsed(fields: list[Field]) -> list[Field]:
    """With what others may have spelled their own way as json. Only jsonb keeps its type."""
    (json_type,) = KINDS["json"].oids
    return [
        field | {"kind": "json", "pg_type": JSONB if field["pg_type"] == JSONB else json_type}
        if field["kind"] in SPELLED_KINDS or field["pg_type"] == JSONB
        else field | {"children": _unparsed(field["children"])}
        for field in fields
    ]


def _numerics_as_text(state: TableState) -> list[int]:
    return [attnum for attnum, field in state.fields.items() if field["kind"] == "numeric_text"]
