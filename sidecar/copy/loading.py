"""The sidecar's half of COPY FROM. sql/hooks/copy/file_load.c is the other."""

import json
import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager

import pyarrow as pa

from pglake.protocol import Field, Frame, Request
from pglake.storage import Storage
from pglake_sidecar.copy.quick_casts import quick_cast
from pglake_sidecar.duck.errors import DataError
from pglake_sidecar.duck.relation_sql import duckdb_type
from pglake_sidecar.files import diagnosis, empty_rows, listing, problems
from pglake_sidecar.files.as_stored import is_storable, stored
from pglake_sidecar.files.delta_files import DeltaFiles
from pglake_sidecar.files.listing import File
from pglake_sidecar.files.preparing import plan_for, prepare
from pglake_sidecar.files.reading import Reading, verify
from pglake_sidecar.files.text_files import bad_file
from pglake_sidecar.files.workspace import Workspace
from pglake_sidecar.pending.appending import append_rows
from pglake_sidecar.pending.fitting import bytes_of
from pglake_sidecar.services import Services
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import Decline, handler

#: psql sends this on with a script's data.
_END_MARKS = (b"\n\\.\n", b"\n\\.\r\n")
_ESCAPES = ((92, "\\"), (9, "t"), (10, "n"), (13, "r"))
_NEVER_ESCAPED = ("integer", "bigint", "double", "decimal", "date", "timestamp", "boolean")


def _from_client(path: str, request: Request, storage: Storage) -> File:
    with open(path, "r+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 5, 0))
        tail = file.read()
        for mark in filter(tail.endswith, _END_MARKS):
            file.truncate(size - len(mark) + 1)
    options = {**request["options"], "filename": "false"}
    return listing.describe(storage.stat(path), "", options)._replace(title="STDIN")


class _Load:
    def __init__(self, request: Request, services: Services, backend: Backend) -> None:
        self.request, self._services, self._backend = request, services, backend
        self._space = Workspace(services.cache, services.engine, backend.work)
        self.fields: list[Field] = request["fields"]
        self.notices: list[str] = []
        self.empty_rows = 0
        self._delta = None
        if request["options"].get("format") == "delta":
            self._delta = DeltaFiles(request["url"], request["options"], services, backend)

    def files(self) -> list[File]:
        if self._delta:
            return self._delta.files()
        if "spool" in self.request:
            return [_from_client(self.request["spool"], self.request, self._services.storage)]
        return listing.some_files_at(
            self.request["url"],
            self.request["options"],
            self._services.storage,
            self._services.locations,
            self._backend,
        )

    def each(self, files: list[File]) -> Iterator[File]:
        cache, check_cancelled = self._space.cache, self._space.work.check_cancelled
        if self._delta:
            return cache.fetching_ahead(files, lambda f: [(f.url, f.size)], check_cancelled)
        return listing.fetching_ahead(files, cache, check_cancelled)

    @contextmanager
    def opened(self, file: File) -> Iterator[Reading]:
        with ExitStack() as resources:
            if self._delta:
                reader, options = self._delta.reader(file, resources), self.request["options"]
                plan = plan_for(file, "", reader, self.fields, options, self._space)
                yield Reading(file, "", plan)
                return
            (path,) = listing.paths_of(
                [file],
                self._services.storage,
                self._services.cache,
                self._backend.work.check_cancelled,
                resources,
                float("inf"),
            )
            reading = prepare(
                file, path, self.fields, self.request["options"], self._space, resources
            )
            verify([reading], self.fields, self._backend.work.check_cancelled)
            yield reading

    def choose_fields(self, files: list[File]) -> list[Field]:
        """Those that some file has. The others get their defaults."""
        found = set()
        for file in self.each(files):
            with self.opened(file) as reading:
                self._review(reading)
                found |= {f["attnum"] for f in self.fields if reading.value(f)}
        found = found or {field["attnum"] for field in self.fields}
        lacking = ", ".join(field["name"] for field in self.fields if field["attnum"] not in found)
        if lacking and self.request["listed"] and files[0].format != "json":
            raise bad_file(files[0], f"it lacks these columns: {lacking}")
        if lacking:
            notice = f"these columns are not in the file, and get their defaults: {lacking}"
            self.notices.append(notice)
        return [field for field in self.fields if field["attnum"] in found]

    def _review(self, reading: Reading) -> None:
        file, layout = reading.file, reading.plan.reader.layout
        if layout and layout.has_title:
            self.notices.append(f"skipped the title above the header of {file.title}")
        if not (unused := reading.unused()) or self.request["listed"]:
            return
        listed = ", ".join(unused)
        if layout and not all(name.removeprefix("column").isdigit() for name in unused):
            hint = "To leave them out, list the columns to load."
            raise bad_file(file, f"the table lacks its columns {listed}", hint)
        self.notices.append(f"the table lacks these columns, which were left out: {listed}")

    def batches(
        self, reading: Reading, columns: list[str]
    ) -> Generator[pa.RecordBatch, None, None]:
        file, path, plan = reading
        sql = f"SELECT {', '.join(columns)}, {plan.reader.condition} FROM {reading.source}"
        try:
            with diagnosis.explained(file, path, plan.reader), self._space.stream(sql) as reader:
                for batch in reader:
                    rows, counts = batch.select(range(len(columns))), batch.column(len(columns))
                    self.empty_rows += counts.false_count
                    yield rows.filter(counts) if counts.false_count else rows
        except DataError as error:
            if "into" in self.request or not (problem := problems.raised(error)):
                raise
            field = next(field for field in self.fields if field["attnum"] == problem.attnum)
            found = diagnosis.bad_value(problem, [reading], field, self._space)
            raise found or problem.error(file.title, field) from None

    def tell(self, **members: list[str]) -> None:
        self._backend.send(Frame.JSON, json.dumps(members).encode())

    def send_lines(self, lines: pa.Array) -> None:
        self._backend.send(Frame.BATCH, bytes_of(lines).data)

    def report(self) -> None:
        if self.empty_rows:
            self.notices.append(empty_rows.notice(self.empty_rows))
        for notice in dict.fromkeys(self.notices):
            self.tell(notice=[notice])


def _copy_line(reading: Reading, fields: list[Field]) -> str:
    """In COPY's text format."""
    cells = []
    for field in fields:
        text = "NULL"
        if value := reading.value(field):
            text = reading.plan.texts(value, field).quickly(value, field)
            for code, letter in () if value.type.id in _NEVER_ESCAPED else _ESCAPES:
                text = rf"replace({text}, chr({code}), '\{letter}')"
        cells.append(rf"coalesce({text}, '\N')")
    return f"concat_ws(chr(9), {', '.join(cells)}) || chr(10)"


def _send_text(load: _Load, files: list[File], fields: list[Field]) -> None:
    rows = 0
    load.tell(columns=[field["name"] for field in fields])
    for file in load.each(files):
        load.tell(file=[str(rows), file.url])
        with load.opened(file) as reading:
            for batch in load.batches(reading, [_copy_line(reading, fields)]):
                rows += batch.num_rows
                if batch.num_rows:
                    load.send_lines(batch.column(0))


def _stored_value(reading: Reading, field: Field, load: _Load) -> str:
    if not (value := reading.value(field)):
        return f"NULL::{duckdb_type(field)}"
    element = field["children"][0] if field["kind"] == "array" else field
    is_utc = load.request["time_zone"] in ("UTC", "Etc/UTC")
    is_zoned = is_utc or "WITH TIME ZONE" in str(value.type)
    if not is_storable(field, value.is_list) or (element["kind"] == "timestamptz" and not is_zoned):
        raise Decline(f"column {field['name']}, which only Postgres can read")
    return stored(value, field, reading.plan.texts(value, field))


def _has_nul(values: pa.Array) -> bool:
    if pa.types.is_list(values.type):
        return _has_nul(values.flatten())
    is_text = pa.types.is_string(values.type) and values.null_count < len(values)
    return is_text and not bytes_of(values).all()


def _stored_batches(
    load: _Load, reading: Reading, fields: list[Field], given: set[int]
) -> Iterator[pa.RecordBatch]:
    """By quick casts, up to the first batch that they refuse. The rest is read with care."""
    careful = [_stored_value(reading, f, load) if f["attnum"] in given else "NULL" for f in fields]
    quick, casts = list(careful), {}
    for position, field in enumerate(fields):
        value = reading.value(field) if field["attnum"] in given else None
        if value and (cast := quick_cast(value, field, reading.plan.spelling)):
            quick[position], casts[position] = value.sql, cast
    done, skipped = 0, load.empty_rows
    with closing(load.batches(reading, quick)) as batches:
        for batch in batches:
            try:
                columns = [casts[at](c) if at in casts else c for at, c in enumerate(batch.columns)]
            except pa.ArrowInvalid:
                break
            yield pa.record_batch(columns, names=batch.schema.names)
            done += batch.num_rows
        else:
            return
    load.empty_rows = skipped
    for batch in load.batches(reading, careful):
        if batch.num_rows > done:
            yield batch.slice(done)
        done = max(done - batch.num_rows, 0)


def _stored_rows(load: _Load, files: list[File], chosen: list[Field]) -> Iterator[pa.RecordBatch]:
    fields = load.request["into"]["definition"]["fields"]
    given = {field["attnum"] for field in chosen}
    if not given.issuperset(load.request["defaulted"]):
        raise Decline("a column's default")
    for file in load.each(files):
        with load.opened(file) as reading:
            for batch in _stored_batches(load, reading, fields, given):
                if any(map(_has_nul, batch.columns)):
                    raise Decline("a zero byte in text")
                yield batch


@handler("load")
def load_files(request: Request, services: Services, backend: Backend) -> None:
    """With "into" the rows go straight to that stream; if that fails, the backend asks again."""
    load = _Load(request, services, backend)
    files = load.files()
    fields = load.choose_fields(files)
    if "into" in request:
        append_rows(_stored_rows(load, files, fields), request, services.streams, backend)
    else:
        _send_text(load, files, fields)
    load.report()


@handler("locate")
def locate(request: Request, services: Services, backend: Backend) -> dict[str, list[str]]:
    """Where a row is that Postgres has refused."""
    load = _Load(request, services, backend)
    for file in load.files():
        if file.url == request["file"]:
            with load.opened(file) as reading:
                place, hint = (
                    find(reading, request["row"])
                    for find in (diagnosis.place_of, diagnosis.hint_for)
                )
                return {"place": [place], "hint": [hint] if hint else []}
    return {"place": [f"row {request['row'] + 1} of a file that is gone"]}
