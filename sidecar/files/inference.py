"""The Postgres columns that hold all of some files' values as they are."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from enum import IntFlag, auto
from functools import partial
from itertools import islice, zip_longest

import duckdb
from duckdb.sqltypes import DuckDBPyType

from pglake import grammar
from pglake.file_formats import FILENAME, Options
from pglake.protocol import Request
from pglake_sidecar.duck.relation_sql import file_name, literal
from pglake_sidecar.files import accounting, names, spelling, totals
from pglake_sidecar.files.as_text import INTERVAL_MEMBERS
from pglake_sidecar.files.delta_files import DeltaFiles
from pglake_sidecar.files.diagnosis import explained
from pglake_sidecar.files.header_guess import NO_VALUE
from pglake_sidecar.files.listing import File, fetching_ahead, paths_of, some_files_at
from pglake_sidecar.files.readers import Reader, json_options, reader_of
from pglake_sidecar.files.reading import as_plain_text, spelling_of
from pglake_sidecar.files.spelling import Spelling, matches
from pglake_sidecar.files.text_files import bad_file
from pglake_sidecar.files.tidying import tidied
from pglake_sidecar.files.workspace import Workspace
from pglake_sidecar.services import Services
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import handler

#: By the id of a DuckDB type. Any other is text.
_TYPES = {
    **dict.fromkeys(("tinyint", "utinyint", "smallint"), "smallint"),
    **dict.fromkeys(("usmallint", "integer"), "integer"),
    **dict.fromkeys(("uinteger", "bigint"), "bigint"),
    **dict.fromkeys(("hugeint", "uhugeint", "bignum"), "numeric"),
    **dict.fromkeys(("struct", "map", "union", "variant"), "jsonb"),
    **dict.fromkeys(
        ("timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"), "timestamp without time zone"
    ),
    **dict.fromkeys(("time", "time_ns"), "time without time zone"),
    **{name: name for name in ("boolean", "date", "uuid", "interval")},
    **{name: name for name in ("timestamp with time zone", "time with time zone")},
    "ubigint": "numeric(20,0)",
    "float": "real",
    "double": "double precision",
    "blob": "bytea",
}
#: In each, a type holds the values of those before it.
_WIDENING = (
    ("smallint", "integer", "bigint", "numeric"),
    ("real", "double precision", "numeric"),
    ("smallint", "integer", "double precision"),
    ("date", "timestamp without time zone", "timestamp with time zone"),
)
_UNIT = re.compile(r"\D{1,20}((?<=[a-zA-Z])[23]\W?)?")


class _Form(IntFlag):
    INTEGER = auto()
    LONG_INTEGER = auto()
    DOUBLE = auto()
    NUMERIC = auto()
    DATE = auto()
    TIMESTAMP = auto()
    ZONED = auto()
    TIME = auto()
    BOOLEAN = auto()
    TEXT = auto()


_NUMBERS = _Form.INTEGER | _Form.LONG_INTEGER | _Form.DOUBLE | _Form.NUMERIC
#: The first that covers all of a column's forms is its type.
_COVERS = {
    "bigint": _Form.INTEGER | _Form.LONG_INTEGER,
    "double precision": _Form.INTEGER | _Form.DOUBLE,
    "numeric": _NUMBERS,
    "date": _Form.DATE,
    "timestamp without time zone": _Form.DATE | _Form.TIMESTAMP,
    "timestamp with time zone": _Form.DATE | _Form.TIMESTAMP | _Form.ZONED,
    "time without time zone": _Form.TIME,
    "boolean": _Form.BOOLEAN,
}


def _postgres_type(source: DuckDBPyType) -> str:
    if str(source) == "JSON":
        return "jsonb"
    if source.id == "decimal":
        return str(source).lower().replace("decimal", "numeric")
    if source.id in ("list", "array"):
        element = _postgres_type(source.child)
        return "jsonb" if element == "jsonb" or element.endswith("[]") else f"{element}[]"
    if source.id == "struct" and [name for name, _ in source.children] == INTERVAL_MEMBERS:
        return "interval"
    return _TYPES.get(source.id, "text")


def _significant(number: str) -> str:
    return f"trim(regexp_replace({number}, '[eE].*|[^0-9]', '', 'g'), '0')"


def _form(text: str, spelled: Spelling) -> str:
    date, timestamp, zoned = grammar.sure_moments(with_short_years=spelled.order_is_stated)
    fraction = matches(text, "|".join(map(grammar.sure_fraction, spelled.decimal or ".,")))
    # An unsettled 1,200 stops the load. Where commas are not the custom, this is the likely type.
    usual = spelled.decimal or ("." if spelled.doubtful == "," else "")
    grouped = grammar.sure_grouped_integer(usual and grammar.group_mark(usual))
    digits, printed = _significant(text), _significant(f"try_cast({text} AS DOUBLE)::VARCHAR")
    is_short = f"(strlen({text}) < 16 OR strlen({digits}) < 16) AND strlen({text}) < 100"
    is_moderate = f"NOT regexp_matches({text}, '[eE][-+]?[0-9]{{3}}')"
    survives = f"({is_short} AND {is_moderate}) OR {printed} = {digits}"
    fits = f"try_cast({text} AS BIGINT) IS NOT NULL"
    arms = {
        matches(text, f"{grammar.SURE_SHORT_INTEGER}|{grouped}"): int(_Form.INTEGER),
        fraction: f"if({survives}, {int(_Form.DOUBLE)}, {int(_Form.NUMERIC)})",
        matches(text, date): int(_Form.DATE),
        matches(text, timestamp): int(_Form.TIMESTAMP),
        matches(text, zoned): int(_Form.ZONED),
        matches(text, grammar.SURE_INTEGER): (
            f"if({fits}, {int(_Form.LONG_INTEGER)}, {int(_Form.NUMERIC)})"
        ),
        matches(text, grammar.SURE_TIME): int(_Form.TIME),
        f"lower({text}) IN ('true', 'false', 't', 'f')": int(_Form.BOOLEAN),
    }
    whens = " ".join(f"WHEN {test} THEN {form}" for test, form in arms.items())
    return f"CASE {whens} ELSE {int(_Form.TEXT)} END"


def _forms(source: str, values: Sequence[str], spelled: Spelling, space: Workspace) -> list[int]:
    return spelling.fold_texts(source, values, partial(_form, spelled=spelled), space)


def _covering(forms: int) -> str | None:
    """None for a column without values."""
    forms &= accounting.OTHER_BITS
    covers = (name for name, covered in _COVERS.items() if not forms & ~int(covered))
    return next(covers, "text") if forms else None


def _type_of(forms: int, currency: str = "", signs: int = 0) -> str | None:
    """`currency` is the symbol that the column is known for, and `signs` are the file's."""
    found, symbols = _covering(forms), accounting.symbols_in(forms)
    if not (symbols or forms & accounting.HAS_SIGN):
        return found
    may_be_whole = bool(currency) or not forms & accounting.HAS_SIGN & ~signs
    numbers = ("double precision", "numeric", *["bigint"] * may_be_whole)
    is_number = found in numbers and symbols == currency and accounting.may_be_numbers(forms)
    return found if is_number else "text"


def _if_unlike(value: str, forms: int, spelled: Spelling) -> str:
    """Null for most values that have one of these forms, which a single pattern tells quickly."""
    moments = grammar.sure_moments(with_short_years=spelled.order_is_stated)
    patterns = {
        _Form.INTEGER: grammar.SURE_SHORT_INTEGER,
        _Form.DOUBLE: grammar.sure_short_fraction(spelled.decimal or "."),
        **dict(zip((_Form.DATE, _Form.TIMESTAMP, _Form.ZONED), moments, strict=True)),
    }
    known = "|".join(pattern for form, pattern in patterns.items() if forms & form)
    is_usual = known and forms & accounting.HAS_UNMARKED
    return f"if({matches(value, known)}, NULL, {value})" if is_usual else value


def _types_of_text(
    source: str, values: Sequence[str], spelled: Spelling, space: Workspace
) -> list[str | None]:
    """All rows count. The first few only tell which columns are text in any case."""
    forms = _forms(f"(FROM {source} LIMIT {spelling.SAMPLED_ROWS})", values, spelled, space)
    has_more = not any(found & spelling.IS_SHORT for found in forms)
    unsure = [at for at, found in enumerate(forms) if has_more and _covering(found) != "text"]
    others = [_if_unlike(values[at], forms[at], spelled) for at in unsure]
    for at, found in zip(unsure, _forms(source, others, spelled, space), strict=True):
        forms[at] |= found
    currencies = dict(spelled.currencies)
    return [
        _type_of(f, currencies.get(v, ""), spelled.signs)
        for f, v in zip(forms, values, strict=True)
    ]


def _check_units(
    file: File,
    path: str,
    reader: Reader,
    types: Sequence[str | None],
    spelled: Spelling,
    space: Workspace,
) -> None:
    """A row of units has no value of any column's type, and turns those of numbers into text."""
    assert reader.layout is not None
    rows = list(islice(reader.layout.records(file, path), 3))
    if len(rows) < 3:
        return
    line, cells = rows[0]
    values = [reader.value(position).sql for position in range(len(reader.types))]
    below = f"(FROM {reader.source([path])} LIMIT {spelling.SAMPLED_ROWS} OFFSET 1)"
    filled = [at for at, cell in enumerate(cells[: len(types)]) if cell.strip()]
    # A value in a column that has a type shows that this is a row of data.
    if any(types[at] != "text" for at in filled):
        return
    first = _forms(f"(FROM {reader.source([path])} LIMIT 1)", values, spelled, space)
    forms = _forms(below, values, spelled, space)
    typed = [at for at in filled if _covering(forms[at]) not in (None, "text")]
    if any(_covering(first[at]) != "text" for at in typed):
        return
    texts = [cells[at].strip() for at in typed if forms[at] & _NUMBERS]
    units = [text for text in texts if not NO_VALUE.fullmatch(text)]
    if units and all(map(_UNIT.fullmatch, units)):
        hint = "Set the option skip_units to true to leave it out, or to false to load it."
        raise bad_file(file, f'line {line} looks like a row of units, such as "{units[0]}"', hint)


def _json_type(sniffed: str, of_text: str | None) -> str | None:
    """A string of digits is no number, and a number is never text."""
    if sniffed in ("bigint", "double precision", "numeric", "numeric(20,0)"):
        return of_text if of_text in ("bigint", "double precision") else "numeric"
    if sniffed in ("text", "date") or sniffed.startswith("time"):
        return of_text if of_text is None or of_text.startswith(("date", "time")) else "text"
    return sniffed if of_text else None


def _types(
    file: File, path: str, reader: Reader, options: Options, space: Workspace
) -> list[str | None]:
    values = [reader.value(position) for position in range(len(reader.types))]
    if file.format == "parquet":
        return [
            spatial.postgis_type if spatial else _postgres_type(value.type)
            for value, spatial in zip_longest(values, reader.spatial)
        ]
    spelled = spelling_of(reader, path, values, options, space)
    types = _types_of_text(reader.source([path]), list(map(as_plain_text, values)), spelled, space)
    if file.format == "csv" and reader.names and "text" in types and "skip_units" not in options:
        _check_units(file, path, reader, types, spelled, space)
    if file.format == "csv" or not values:
        return types
    call = f"""read_json({file_name(path)}{json_options(file, options)}, sample_size = -1,
        map_inference_threshold = -1, field_appearance_threshold = 0, records = true)"""
    found, sniffed = zip(*space.describe(call), strict=True)
    by_name = dict(zip(names.usable(found), map(duckdb.dtype, sniffed), strict=True))
    return [
        _json_type(_postgres_type(by_name[name]) if name in by_name else "jsonb", of_text)
        for name, of_text in zip(reader.names, types, strict=True)
    ]


def _wider(one: str | None, other: str | None) -> str | None:
    if one is None or other is None or one == other:
        return one or other
    for order in _WIDENING:
        if one in order and other in order:
            return max(one, other, key=order.index)
    numbers = {*_WIDENING[0], *_WIDENING[1]}
    return "numeric" if {one.partition("(")[0], other.partition("(")[0]} <= numbers else "text"


def _types_of_constants(files: list[File], space: Workspace) -> dict[str, str | None]:
    values: dict[str, set[str]] = {}
    for file in files:
        for name, value in file.constants.items():
            values.setdefault(name, set()).update([value or ""])
    types: dict[str, str | None] = {}
    for name, texts in values.items():
        # Folders such as month=01 are padded to sort well.
        rows = ", ".join(literal(t.removeprefix("0") or "0" if len(t) == 2 else t) for t in texts)
        (forms,) = _forms(f"unnest([{rows}]) t(name)", ["name"], Spelling(), space)
        types[name] = "text" if name == FILENAME else _type_of(forms)
    return types


@handler("infer")
def infer(request: Request, services: Services, backend: Backend) -> list[tuple[str, str]]:
    options, types = request["options"], dict[str, str | None]()
    if options.get("format") == "delta":
        columns = DeltaFiles(request["url"], options, services, backend).columns
        return [(name, _postgres_type(duckdb.dtype(found))) for name, found in columns]
    space = Workspace(services.cache, services.engine, backend.work)
    files = some_files_at(request["url"], options, services.storage, services.locations, backend)
    for listed in fetching_ahead(files, space.cache, space.work.check_cancelled):
        with ExitStack() as resources:
            (path,) = paths_of(
                [listed],
                services.storage,
                services.cache,
                backend.work.check_cancelled,
                resources,
                patience=0,
            )
            file, path = tidied(listed, path, options, None, space, resources)
            with explained(file, path, None):
                reader = reader_of(file, path, options, None, space)
            totals.check_totals(file, path, reader.layout, options)
            with explained(file, path, reader):
                found = _types(file, path, reader, options, space)
        for position, found_type in enumerate(found):
            name = reader.names[position] if reader.names else names.unnamed(position)
            types[name] = _wider(types.get(name), found_type)
    if not types:
        raise bad_file(files[0], "it has no columns")
    types |= {name: t for name, t in _types_of_constants(files, space).items() if name not in types}
    return [(name, found_type or "text") for name, found_type in types.items()]
