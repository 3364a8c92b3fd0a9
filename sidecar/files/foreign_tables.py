"""A foreign table as one more `TableState`, so that queries are pushed down as for Iceberg."""

import copy
import json
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import groupby

import numpy as np
import pyarrow as pa

from pglake.errors import SqlState
from pglake.file_formats import known_format
from pglake.iceberg import outlines
from pglake.iceberg.metadata import current_schema
from pglake.protocol import ColumnStats, DataFile, Definition, Field, Request
from pglake.storage.urls import redact
from pglake.types import MOMENTS
from pglake_sidecar.cache.file_cache import versioned
from pglake_sidecar.cache.integrity import forget_checks
from pglake_sidecar.duck import relation_sql as sql
from pglake_sidecar.duck.errors import DataError, QueryRejected
from pglake_sidecar.duck.remote_files import local_file
from pglake_sidecar.files import diagnosis, empty_rows, listing, problems
from pglake_sidecar.files.as_stored import is_storable, stored
from pglake_sidecar.files.as_text import Texts, Value
from pglake_sidecar.files.geoparquet import stated_boxes
from pglake_sidecar.files.listing import File
from pglake_sidecar.files.preparing import prepare
from pglake_sidecar.files.readers import FILE_INDEX
from pglake_sidecar.files.reading import Plan, Reading, constant, constants_of, verify
from pglake_sidecar.files.spelling import Spelling
from pglake_sidecar.files.text_files import bad_file
from pglake_sidecar.files.tuning import tuned
from pglake_sidecar.files.workspace import Workspace
from pglake_sidecar.metadata.external_files import distrusted
from pglake_sidecar.metadata.file_sets import FileSet, Mask
from pglake_sidecar.scan.scans import ROW_ID, ScanSources, SelfReadingState, in_files
from pglake_sidecar.services import Services
from pglake_sidecar.table import external_tables
from pglake_sidecar.table.delta_tables import version_at
from pglake_sidecar.table.state import TableState, external_copy_key
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler
from pglake_sidecar.wire.work import Work

_JSON = 114
_NO_ROW_ID = "0::BIGINT AS row_id"
#: Only for estimates.
_ROW_BYTES = 50
#: Less is read about as quickly from Parquet as from a native copy.
_LEAST_COPIED_BYTES = 1 << 20
_PRUNED_KINDS = ("int", "long", "date", "text")


def _as_text(field: Field) -> Field:
    """The translator computes nothing from json, and Postgres reads any type from its text."""
    pg_type = field["pg_type"] if field["kind"] == "jsonb" else _JSON
    return {**field, "kind": "other", "type": "string", "children": [], "pg_type": pg_type}


def _list_of(texts: Sequence[str | None]) -> str:
    return f"""from_json({sql.literal(json.dumps(texts))}, '["VARCHAR"]')"""


class FileTable(SelfReadingState):
    def __init__(self, definition: Definition, services: Services, backend: Backend) -> None:
        self._storage, self._ask = services.storage, backend.ask
        self._space = Workspace(services.cache, services.engine, backend.work)
        self._options = definition["options"]
        self._declared = {field["attnum"]: field for field in definition["fields"]}
        url, reader = definition["location"], definition["reader"]
        self._listed = listing.files_at(
            url, self._options, services.storage, services.locations, backend, reader
        )
        has_lists = all(file.format == "parquet" for file in self._listed)
        fields = [f if is_storable(f, has_lists) else _as_text(f) for f in definition["fields"]]
        token = f"{definition['token']}-{has_lists}"
        self.definition = {**definition, "fields": fields, "token": token}
        key = external_copy_key(token, reader)
        super().__init__(self.definition, FileSet(self._data_files(has_lists)), copy_key=key)
        self.deserves_copy = has_lists and self.files.size >= _LEAST_COPIED_BYTES
        self._has_rejected = self._has_told = False

    def digits(self, attnum: int) -> None:
        """Files tell nothing about the numbers that they hold as text."""

    def _convert(self, value: Value, attnum: int, spelling: Spelling) -> str:
        field = self._declared[attnum]
        texts = Texts(spelling, problems.failure(value.sql, field))
        if field["kind"] in ("json", "jsonb") and value.is_text:
            return f"if(NOT json_valid({value.sql}), {texts.fail('syntax')}, {value.sql})"
        is_text = self.fields[attnum]["kind"] == "other"
        return texts.of(value, field) if is_text else stored(value, field, texts)

    @cached_property
    def _constants(self) -> dict[int, pa.Table]:
        """By attnum, each file's value from its path: as stored, and as DuckDB's text."""
        found = [constants_of(file, list(self._declared.values())) for file in self._listed]
        columns = {}
        for attnum in {attnum for values in found for attnum in values}:
            texts = [values.get(attnum) for values in found]
            value = self._convert(constant(None)._replace(sql="text"), attnum, Spelling())
            query = f"""SELECT value, value::VARCHAR AS text
                        FROM (SELECT {value} AS value FROM unnest({_list_of(texts)}) t(text))"""
            try:
                with self._space.stream(query) as reader:
                    columns[attnum] = reader.read_all()
            except DataError as error:
                if not (problem := problems.raised(error)):
                    raise
                starts = [text and text[: problems.SHOWN] for text in texts]
                place = f"the path of {self._listed[starts.index(problem.value)].title}"
                raise problem.error(place, self._declared[attnum]) from None
        return columns

    def _data_files(self, are_parquet: bool) -> list[DataFile]:
        """With the values in their paths, and their bounding boxes, by which they are pruned."""
        stats: list[dict[str, ColumnStats]] = [{} for _ in self._listed]
        for field in self._declared.values():
            if are_parquet and field["kind"] == "geometry":
                check_cancelled = self._space.work.check_cancelled
                boxes = stated_boxes(self._listed, field["name"], self._storage, check_cancelled)
                for columns, box in zip(stats, boxes, strict=True):
                    columns[str(field["id"])] = {"box": box} if box else {}
        for attnum, table in self._constants.items():
            field, values = self.fields[attnum], table["value"]
            if field["kind"] in _PRUNED_KINDS:
                bounds = (
                    values.cast(pa.int32()) if field["kind"] == "date" else values
                ).to_pylist()
                for columns, bound in zip(stats, bounds, strict=True):
                    if bound is not None:
                        columns[str(field["id"])] = {"lower": bound, "upper": bound, "nulls": 0}
        return [
            {
                "path": versioned(file.url, file.version),
                "content": 0,
                "rows": file.size // _ROW_BYTES + 1,
                "size": file.size,
                "partition": [],
                "columns": columns,
            }
            for file, columns in zip(self._listed, stats, strict=True)
        ]

    def _readings(self, files: list[File], resources: ExitStack) -> list[Reading]:
        fields = list(self._declared.values())
        readings = [
            prepare(
                file,
                path,
                fields,
                self._options,
                self._space,
                resources,
            )
            for file, path in zip(
                files,
                listing.paths_of(
                    files,
                    self._storage,
                    self._space.cache,
                    self._space.work.check_cancelled,
                    resources,
                ),
                strict=True,
            )
        ]
        # Among several files, or objects, some may be older than a column.
        if len(self._listed) == 1 and readings and files[0].format != "json":
            lacking = [field["name"] for field in fields if not readings[0].value(field)]
            if lacking:
                raise bad_file(files[0], f"it lacks these columns: {', '.join(lacking)}")
        resources.push(partial(self._explain, readings))
        return readings

    def locate(self, text: str, sources: ScanSources) -> str | None:
        """Where a value is that went to Postgres as this text."""
        fields = [self._declared[at] for at, f in self.fields.items() if f["kind"] == "other"]
        for reading in self._readings(self._listed, sources.resources) if fields else ():
            for field in fields:
                if value := reading.value(field):
                    sent = reading.plan.texts(value, field).of(value, field)
                    test = f"{sent} = {sql.literal(text)}"
                    if found := diagnosis.find_row(reading, test, "''", self._space):
                        return f'{diagnosis.place_of(reading, found[0])}, column "{field["name"]}"'
        return None

    def _explain(self, readings: list[Reading], _: object, error: object, __: object) -> None:
        if isinstance(error, DataError) and (problem := problems.raised(error)):
            # The query may read other tables, whose own problem it may be.
            field = self._declared.get(problem.attnum)
            if field and (found := diagnosis.bad_value(problem, readings, field, self._space)):
                raise found from None
        elif diagnosis.is_malformed(error):
            diagnosis.check_files(readings, self._space)

    def _column(self, attnum: int, plan: Plan, indexes: list[int]) -> str:
        if attnum == ROW_ID:
            return _NO_ROW_ID
        wanted = sql.duckdb_type(self.fields[attnum])
        column = f"NULL::{wanted}"
        value = plan.value(self._declared[attnum])
        if value and attnum in plan.plain:
            column = f"{value.sql}::{wanted}"
        elif value:
            column = self._convert(value, attnum, plan.spelling)
        elif attnum in self._constants:
            texts = self._constants[attnum]["text"].take(indexes).to_pylist()
            column = f"({_list_of(texts)}::{wanted}[])[{FILE_INDEX} + 1]"
        return f"{column} AS c{attnum}"

    def _reject_infinities(self, readings: list[Reading], read: list[Field]) -> None:
        """The translator knows only finite dates. What follows a rejection computes nothing."""
        kinds = {each["kind"] for field in read for each in (field, *field["children"])}
        has_any = any(reading.plan.reader.has_infinity for reading in readings)
        if has_any and kinds.intersection(MOMENTS) and not self._has_rejected:
            self._has_rejected, reason = True, "a file has infinite dates"
            raise QueryRejected(SqlState.FEATURE_NOT_SUPPORTED, reason, detail=reason)

    def _tell_of_empty_rows(self, readings: list[Reading]) -> None:
        """Once, though a query may be tried again."""
        counts = (empty_rows.count(r.file, r.path, r.plan.reader, self._space) for r in readings)
        if not self._has_told and (skipped := sum(counts)):
            self._has_told = True
            self._ask("notice", empty_rows.notice(skipped))

    def relation(self, attnums: Sequence[int], wanted: Mask, sources: ScanSources) -> str:
        sources.bytes += int(self.files.sizes[wanted].sum())
        sources.rows += int(self.files.rows[wanted].sum())
        parts, fields = [], [self.fields[attnum] for attnum in attnums if attnum != ROW_ID]
        columns = [_NO_ROW_ID if at == ROW_ID else f"c{at}" for at in dict.fromkeys(attnums)]
        native, resources = sources.native, sources.resources
        for coverage in native.use(self, fields, wanted, sources.check_cancelled, resources):
            sources.copies.append(coverage.copy)
            conditions = coverage.conditions()
            if (coverage.files & ~wanted).any():
                conditions.append(in_files(coverage.copy, self.files, wanted & coverage.files))
            live = sql.select(["*"], coverage.copy.table, conditions)
            parts.append(sql.select(columns, f"({live})"))
            wanted = wanted & ~coverage.files
        if indexes := np.flatnonzero(wanted).tolist():
            parts += self._from_files(attnums, indexes, resources)
            if self.deserves_copy:
                resources.callback(native.note_reads, self, [self.files.data[i] for i in indexes])
        nulls = [f"NULL::{sql.duckdb_type(f)} AS c{attnum}" for attnum, f in self.fields.items()]
        nothing = f"SELECT {', '.join([*nulls, _NO_ROW_ID])} WHERE false"
        return f"({' UNION ALL '.join(parts or [nothing])})"

    def committed(self) -> "FileTable":
        kept = copy.copy(self)
        kept._space = self._space._replace(work=Work())
        del kept._ask
        return kept

    def copied_rows(self, files: list[DataFile], resources: ExitStack) -> str | None:
        paths = {file["path"] for file in files}
        indexes = [index for index, file in enumerate(self.files.data) if file["path"] in paths]
        self._space.cache.distrust(paths)
        readings = self._readings([self._listed[index] for index in indexes], resources)
        local = [local_file(reading.path) or "" for reading in readings]
        if not all(local) or any(reading.plan.reader.has_infinity for reading in readings):
            return None
        forget_checks(local)
        verify(readings, list(self.fields.values()), self._space.work.check_cancelled)
        parts = []
        for plan, alike in groupby(zip(indexes, readings, strict=True), lambda pair: pair[1].plan):
            group = {index: reading.path for index, reading in alike}
            starts = self.files.first_rows[list(group)].tolist()
            row_id = f"('{starts}'::BIGINT[])[{FILE_INDEX} + 1] AS row_id"
            columns = [self._column(attnum, plan, list(group)) for attnum in self.fields]
            parts.append(sql.select([*columns, row_id], plan.reader.source(list(group.values()))))
        return " UNION ALL ".join(parts)

    def _from_files(
        self, attnums: Sequence[int], indexes: list[int], resources: ExitStack
    ) -> list[str]:
        readings = self._readings([self._listed[index] for index in indexes], resources)
        verify(
            readings,
            [f for at, f in self.fields.items() if at in attnums],
            self._space.work.check_cancelled,
        )
        groups: dict[Plan, dict[int, str]] = {}
        read = [f for at, f in self.fields.items() if at in attnums and f["kind"] != "other"]
        self._reject_infinities(readings, read)
        self._tell_of_empty_rows(readings)
        for index, untuned in zip(indexes, readings, strict=True):
            reading = tuned(untuned, read, self.definition["token"], self._space)
            groups.setdefault(reading.plan, {})[index] = reading.path
        return [
            sql.select(
                [self._column(attnum, plan, list(paths)) for attnum in dict.fromkeys(attnums)],
                plan.reader.source(list(paths.values())),
                [plan.reader.condition],
            )
            for plan, paths in groups.items()
        ]


def foreign_state(definition: Definition, services: Services, backend: Backend) -> TableState:
    url, options, locations = definition["location"], definition["options"], services.locations
    if known_format(url, options) == "iceberg":
        return external_tables.state_of(url, definition, services.storage, locations, backend)
    if known_format(url, options) == "delta":
        version = version_at(url, options, services.cache, locations, backend, definition["reader"])
        return external_tables.state_at(url, definition, version)
    return FileTable(definition, services, backend)


@handler("external_columns")
def external_columns(request: Request, services: Services, backend: Backend) -> list[Field]:
    url, options = request["url"], request["options"]
    with distrusted(f'"{redact(url)}"'):
        if options.get("format") == "delta":
            metadata = version_at(
                url, options, services.cache, services.locations, backend
            ).metadata
        else:
            metadata = external_tables.read_metadata(url, services.storage)
        return outlines.fields_of(current_schema(metadata))


@handler("locate_value")
def locate_value(request: Request, services: Services, backend: Backend) -> dict[str, list[str]]:
    """Where, in a query's foreign tables, a value is that Postgres has refused."""
    for state in (
        foreign_state(t["foreign"], services, backend) for t in request["tables"] if "foreign" in t
    ):
        with ExitStack() as resources:
            if isinstance(state, FileTable) and (
                place := state.locate(
                    request["text"], services.engine.sources(backend.work, resources)
                )
            ):
                return {"place": [place]}
    return {"place": []}
