"""SQL for a file's value as the text that Postgres reads for a column, and reads exactly."""

from typing import NamedTuple

from duckdb.sqltypes import BLOB, VARCHAR, DuckDBPyType

from pglake import grammar
from pglake.protocol import Field
from pglake.types import MOMENTS, NUMBERS, scale_of
from pglake_sidecar.duck import geometry_sql
from pglake_sidecar.duck.relation_sql import literal
from pglake_sidecar.files import accounting, json_values, names, spelling
from pglake_sidecar.files.spelling import Fail, Spelling, matches

#: Blank text is NULL for these.
_BLANKABLE = (*NUMBERS, *MOMENTS, "time", "bool", "uuid")
INTERVAL_MEMBERS = ["months", "days", "microseconds"]
_PLAIN = {"date": grammar.PLAIN_DATE, "int": grammar.PLAIN_INTEGER, "long": grammar.PLAIN_INTEGER}
_NESTED = ("json", "jsonb", "array", "composite")
_JSON_TOKEN = r'"(?:[^"\\]|\\.)*"|[\[\],{}]|[^\[\],{}"\s]+'


class Value(NamedTuple):
    sql: str
    type: DuckDBPyType
    #: Of a geometry, if its file tells.
    srid: int = 0

    @property
    def is_json(self) -> bool:
        return str(self.type) == "JSON"

    @property
    def is_text(self) -> bool:
        return self.type.id == "varchar" and not self.is_json

    @property
    def is_list(self) -> bool:
        return self.type.id in ("list", "array")

    def element(self, name: str) -> "Value":
        if self.is_json:
            return Value(f"nullif({name}, 'null')", self.type)
        return Value(name, self.type.child)

    def members(self) -> dict[str, "Value"]:
        children = enumerate(self.type.children if self.type.id == "struct" else (), 1)
        return {
            name: Value(f"struct_extract_at({self.sql}, {position})", member)
            for position, (name, member) in children
            if isinstance(member, DuckDBPyType)
        }


def _exact_number(text: str, field: Field, fail: Fail) -> str:
    if field["kind"] in ("int", "long"):
        return rf"regexp_replace({text}, '(\d)\.0*$', '\1')"
    if (scale := scale_of(field)) is None:
        return text
    decimals = r"length(regexp_extract(n, '\.(\d*[1-9])', 1))"
    exponent = r"coalesce(try_cast(regexp_extract(n, '[eE]([-+]?\d+)$', 1) AS INTEGER), 0)"
    rounds = f"{decimals} - {exponent} > {scale} AND try_cast(n AS DOUBLE) <> 0"
    return bound(text, "n", f"CASE WHEN {rounds} THEN {fail('rounding')} ELSE n END")


def _exact_time(text: str, field: Field, fail: Fail) -> str:
    digits = field["typmod"] if field["typmod"] >= 0 else 6
    excess = rf".*:\d\d\.\d{{{digits},}}[1-9].*"
    if field["kind"] == "date":
        excess = r"\d+-\d\d-\d\d[ T][0:.]*[1-9].*"
    return bound(text, "t", f"CASE WHEN {matches('t', excess)} THEN {fail('time')} ELSE t END")


def bound(value: str, name: str, body: str) -> str:
    """`body`, in which `name` stands for a value that is computed once."""
    return f"list_transform([{value}], lambda {name}: {body})[1]"


def _quoted(text: str) -> str:
    return rf"""'"' || replace(replace({text}, '\', '\\'), '"', '\"') || '"'"""


class Texts(NamedTuple):
    spelling: Spelling
    fail: Fail
    depth: int = 0

    def of(self, value: Value, field: Field) -> str:
        kind = field["kind"]
        if kind in ("geometry", "bytea") and value.type.id == "geometry":
            value = value._replace(sql=f"st_aswkb({value.sql})", type=BLOB)
        if kind == "geometry" and value.type.id == "blob":
            return geometry_sql.text_of(value.sql, value.srid or field["srid"])
        if kind in ("json", "jsonb") and not value.is_text:
            return json_values.restored(value.sql if value.is_json else f"to_json({value.sql})")
        if value.is_json:
            return self._of_json(value, field)
        if kind == "array" and value.is_list:
            return self._array(value, field)
        if kind == "composite" and value.members():
            return self._row(value, value.members(), field)
        if kind == "interval" and list(value.members()) == INTERVAL_MEMBERS:
            parts = (f"{part.sql} || ' {unit} '" for unit, part in value.members().items())
            return " || ".join(parts)
        if value.is_text:
            return self._of_text(value.sql, field)
        return self._exact(self._printed(value, field), field)

    def quickly(self, value: Value, field: Field) -> str:
        """The same text, with less work for the many values that are spelled as Postgres does."""
        kind, scale = field["kind"], scale_of(field)
        plain = _PLAIN.get(kind)
        if kind in NUMBERS and not plain and scale != 0 and self.spelling.has_point:
            plain = grammar.plain_fraction(scale)
        if kind.startswith("timestamp") and field["typmod"] < 0:
            plain = grammar.PLAIN_TIMESTAMP
        if not plain or value.is_json or (scale or 0) < 0:
            return self.of(value, field)
        text = f"({value.sql})::VARCHAR"
        if kind in NUMBERS and value.type.id in ("integer", "bigint"):
            return text
        return f"CASE WHEN {matches(text, plain)} THEN {text} ELSE {self.of(value, field)} END"

    def _of_json(self, value: Value, field: Field) -> str:
        text = self._of_text(json_values.plain(value.sql), field)
        if field["kind"] == "array":
            nested, shape = self._array(value, field), "ARRAY"
            if (child := field["children"][0])["kind"] not in _NESTED:
                is_deep = f"json_type({value.sql}, '$[0]') = 'ARRAY'"
                nested = f"if({is_deep}, {self._dimensions(value, child)}, {nested})"
        elif field["kind"] == "composite":
            keys = (child["name"] for child in field["children"])
            members = {key: value.element(f"({value.sql} -> {pointer(key)})") for key in keys}
            nested, shape = self._row(value, members, field), "OBJECT"
        else:
            return text
        return f"CASE WHEN json_type({value.sql}) = '{shape}' THEN {nested} ELSE {text} END"

    def _of_text(self, text: str, field: Field) -> str:
        kind = field["kind"]
        if kind not in _BLANKABLE:
            return text
        spelled = "s"
        if kind in NUMBERS:
            spelled = spelling.number("s", self.spelling, self.fail)
        elif kind in MOMENTS:
            spelled = spelling.moment("s", self.spelling, self.fail)
        elif kind == "time":
            spelled = spelling.time_of_day("s")
        exact = self._exact(spelled, field)
        bare = spelling.trimmed(text)
        if kind in NUMBERS and (symbol := dict(self.spelling.currencies).get(text)):
            bare = accounting.with_minus(accounting.without_symbol(bare, symbol))
        # Among whole numbers, 2010- and (1) may well be something else.
        elif kind in ("int", "long"):
            bare = accounting.with_minus(bare, self.spelling.signs)
        elif kind in NUMBERS:
            bare = accounting.with_minus(bare)
        return bound(bare, "s", f"CASE WHEN s <> '' THEN {exact} END")

    def _printed(self, value: Value, field: Field) -> str:
        if value.type.id == "blob":
            if field["kind"] == "bytea":
                return rf"'\x' || hex({value.sql})"
            text = f"coalesce(try(decode({value.sql})), {self.fail('syntax')})"
            return f"CASE WHEN {value.sql} IS NOT NULL THEN {text} END"
        if value.is_list or value.type.id in ("struct", "map"):
            return f"to_json({value.sql})::VARCHAR"
        text = f"({value.sql})::VARCHAR"
        if value.type.id.startswith(("date", "timestamp")):
            return rf"regexp_replace({text}, ' \(BC\)(.*)', '\1 BC')"
        return f"replace({text}, '-nan', 'nan')" if value.type.id in ("float", "double") else text

    def _exact(self, text: str, field: Field) -> str:
        if field["kind"] in NUMBERS:
            return _exact_number(text, field, self.fail)
        return _exact_time(text, field, self.fail) if field["kind"] in (*MOMENTS, "time") else text

    def _array(self, value: Value, field: Field) -> str:
        name, inner = f"e{self.depth}", self._replace(depth=self.depth + 1)
        element, (child,) = value.element(name), field["children"]
        if element.is_list and child["kind"] not in ("json", "jsonb"):
            text = inner.of(element, field)  # another dimension
        else:
            text = _quoted(inner.of(element, child))
        items = f"({value.sql})::JSON[]" if value.is_json else value.sql
        texts = f"list_transform({items}, lambda {name}: coalesce({text}, 'NULL'))"
        return f"'{{' || array_to_string({texts}, ',') || '}}'"

    def _dimensions(self, value: Value, child: Field) -> str:
        """Token by token: DuckDB takes exponential time to bind a lambda for each dimension."""
        name, inner = f"e{self.depth}", self._replace(depth=self.depth + 1)
        element = _quoted(inner.of(value.element(f"{name}::JSON"), child))
        text = f"""CASE WHEN {name} IN ('[', ',', ']') THEN translate({name}, '[]', '{{}}')
            WHEN json_valid({name}) THEN coalesce({element}, 'NULL')
            ELSE {self.fail("syntax")} END"""
        tokens = f"regexp_extract_all(({value.sql})::VARCHAR, {literal(_JSON_TOKEN)})"
        return f"array_to_string(list_transform({tokens}, lambda {name}: {text}), '')"

    def _row(self, value: Value, members: dict[str, Value], field: Field) -> str:
        children, found = field["children"], list(members.values())
        positions = names.by_name([child["name"] for child in children], list(members))
        if all(position is None for position in positions):
            return self.of(Value(f"to_json({value.sql})::VARCHAR", VARCHAR), field)
        texts = [
            "''" if at is None else f"coalesce({_quoted(self.of(found[at], child))}, '')"
            for child, at in zip(children, positions, strict=True)
        ]
        row = f"'(' || concat_ws(',', {', '.join(texts)}) || ')'"
        return f"CASE WHEN {value.sql} IS NOT NULL THEN {row} END"


def pointer(key: str) -> str:
    """A literal path to this member of a JSON object."""
    return literal("/" + key.replace("~", "~0").replace("/", "~1"))
