"""A file made ready to be read as the rows of a table."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from duckdb.sqltypes import VARCHAR

from pglake.file_formats import Options
from pglake.protocol import Field
from pglake_sidecar.cache.integrity import Read, verify_unless_recent
from pglake_sidecar.duck.relation_sql import literal
from pglake_sidecar.duck.remote_files import local_file
from pglake_sidecar.files import json_values, names
from pglake_sidecar.files.as_text import Texts, Value
from pglake_sidecar.files.listing import File
from pglake_sidecar.files.problems import failure
from pglake_sidecar.files.readers import Reader
from pglake_sidecar.files.spelling import Spelling, survey
from pglake_sidecar.files.workspace import Workspace


class Plan(NamedTuple):
    """Files with equal plans can be read together."""

    reader: Reader
    #: Pairs of a column's attnum and its position in the file.
    positions: tuple[tuple[int, int], ...]
    spelling: Spelling
    #: Pairs of a position and the SQL for its value, under force_null or force_not_null.
    forced: tuple[tuple[int, str], ...] = ()
    #: The attnums of the columns whose values are known to need no more than a cast.
    plain: frozenset[int] = frozenset()

    def value(self, field: Field) -> Value | None:
        if (position := dict(self.positions).get(field["attnum"])) is None:
            return None
        value = self.reader.value(position)
        return value._replace(sql=dict(self.forced).get(position, value.sql))

    def texts(self, value: Value, field: Field) -> Texts:
        return Texts(self.spelling, failure(value.sql, field))


class Reading(NamedTuple):
    file: File
    path: str
    plan: Plan

    @property
    def source(self) -> str:
        return self.plan.reader.source([self.path])

    def value(self, field: Field) -> Value | None:
        constants = constants_of(self.file, [field])
        return constant(constants[field["attnum"]]) if constants else self.plan.value(field)

    def unused(self) -> list[str]:
        """The file's columns that feed none of the table's."""
        used = {position for _, position in self.plan.positions}
        found = enumerate(self.plan.reader.names)
        return [name for at, name in found if at not in used and name not in self.file.constants]


def verify(
    readings: Sequence[Reading], fields: Sequence[Field], check_cancelled: Callable[[], None]
) -> None:
    """The checksums of these columns, in the Parquet files that are on this machine."""
    attnums, reads = {field["attnum"] for field in fields}, []
    for file, path, plan in readings:
        if file.format == "parquet" and (local := local_file(path)):
            columns = (("position", at) for attnum, at in plan.positions if attnum in attnums)
            reads.append(Read(local, file.url, frozenset(columns)))
    verify_unless_recent(reads, check_cancelled)


def constant(text: str | None) -> Value:
    return Value("NULL::VARCHAR" if text is None else literal(text), VARCHAR)


def constants_of(file: File, fields: Sequence[Field]) -> dict[int, str | None]:
    """By attnum, the values that the file's path supplies."""
    values = list(file.constants.values())
    found = names.by_name([field["name"] for field in fields], list(file.constants))
    return {f["attnum"]: values[at] for f, at in zip(fields, found, strict=True) if at is not None}


def as_plain_text(value: Value) -> str:
    return json_values.plain(value.sql) if value.is_json else value.sql


def spelling_of(
    reader: Reader, path: str, values: Sequence[Value], options: Options, space: Workspace
) -> Spelling:
    texts = [as_plain_text(value) for value in values if value.is_text or value.is_json]
    if reader.layout is None:
        options = {"decimal_separator": ".", **options}
    # Semicolons are the delimiter where the comma is taken, but not only there.
    doubtful = ".," if reader.layout and reader.layout.dialect.delimiter == ";" else ","
    return survey(reader.source([path]), texts, options, doubtful, space)
