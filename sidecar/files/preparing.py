"""Works out how to read a file: its reader, which columns feed the table's, and its spelling."""

import csv
from collections.abc import Hashable, Sequence
from contextlib import ExitStack

from pglake.errors import LakeError
from pglake.file_formats import Options
from pglake.protocol import Field
from pglake.types import MOMENTS, NUMBERS
from pglake_sidecar.duck.relation_sql import literal
from pglake_sidecar.files import empty_rows, names, totals
from pglake_sidecar.files.diagnosis import explained
from pglake_sidecar.files.listing import File
from pglake_sidecar.files.readers import Reader, reader_of
from pglake_sidecar.files.reading import Plan, Reading, constants_of, spelling_of
from pglake_sidecar.files.text_files import bad_file
from pglake_sidecar.files.tidying import tidied
from pglake_sidecar.files.workspace import Workspace
from pglake_sidecar.lru import Lru

_CACHED_COLUMNS = 200_000
_INVALID_COLUMN_REFERENCE = "42P10"


_plans: Lru[Hashable, Plan] = Lru(_CACHED_COLUMNS, lambda plan: 10 + len(plan.reader.types))


def _match(file: File, reader: Reader, columns: list[str], options: Options) -> names.Matches:
    """By name; but by position where names are lacking, and do not speak against it."""
    in_order, found = tuple(range(len(columns))), names.by_name(columns, reader.names)
    if reader.layout and not reader.names:
        return in_order
    if options.get("header") == "match" and list(reader.names) != columns:
        raise bad_file(file, f"its header is not {', '.join(columns)}")
    agreeing = [at == place for place, at in enumerate(found) if at is not None]
    goes_by_place = all(agreeing) if file.format == "csv" else not agreeing
    if file.format != "json" and len(reader.names) == len(columns) and goes_by_place:
        return in_order
    if reader.names and not agreeing:
        detail = f"It has {', '.join(reader.names[:20])}."
        raise bad_file(file, "it has none of the table's columns", detail=detail)
    return found


def _named(option: str, fields: Sequence[Field], options: Options) -> set[int]:
    """The attnums of the columns that an option lists."""
    if options.get(option) == "*":
        return {field["attnum"] for field in fields}
    listed = next(csv.reader([options.get(option, "")], skipinitialspace=True))
    found = names.by_name(listed, [field["name"] for field in fields])
    if None in found:
        message = f'{option} column "{listed[found.index(None)]}" is not among those to read'
        raise LakeError(_INVALID_COLUMN_REFERENCE, message)
    return {fields[at]["attnum"] for at in found if at is not None}


def _forced(plan: Plan, fields: Sequence[Field], options: Options) -> Plan:
    """The reader takes the text for null as NULL only where it has no quotes."""
    null, forced = literal(options.get("null", "")), []
    quoted, bare = (_named(name, fields, options) for name in ("force_null", "force_not_null"))
    for attnum, position in plan.positions if plan.reader.layout else ():
        value = plan.reader.value(position).sql
        if attnum in quoted | bare:
            given = f"nullif({value}, {null})" if attnum in quoted else value
            missing = null if attnum in bare else "NULL"
            forced.append((position, f"if({value} IS NULL, {missing}, {given})"))
    return plan._replace(forced=tuple(forced))


def prepare(
    file: File,
    path: str,
    fields: Sequence[Field],
    options: Options,
    space: Workspace,
    resources: ExitStack,
) -> Reading:
    supplied = constants_of(file, fields)
    wanted = [field for field in fields if field["attnum"] not in supplied]
    columns = [field["name"] for field in wanted]
    file, path = tidied(file, path, options, columns, space, resources)
    shape = tuple((field["attnum"], field["name"], field["kind"]) for field in wanted)
    key = file.url, file.version, tuple(options.items()), shape
    if plan := _plans.get(key):
        return Reading(file, path, plan)
    with explained(file, path, None):
        reader = reader_of(file, path, options, columns, space)
    totals.check_totals(file, path, reader.layout, options)
    reader = empty_rows.settled(file, path, reader, options)
    plan = plan_for(file, path, reader, wanted, options, space)
    return Reading(file, path, _plans.put(key, _forced(plan, fields, options)))


def plan_for(
    file: File,
    path: str,
    reader: Reader,
    wanted: Sequence[Field],
    options: Options,
    space: Workspace,
) -> Plan:
    found = _match(file, reader, [field["name"] for field in wanted], options)
    matched = [(field, at) for field, at in zip(wanted, found, strict=True) if at is not None]
    spelled = [reader.value(at) for field, at in matched if field["kind"] in (*NUMBERS, *MOMENTS)]
    with explained(file, path, reader):
        spelling = spelling_of(reader, path, spelled, options, space)
    return Plan(reader, tuple((field["attnum"], at) for field, at in matched), spelling)
