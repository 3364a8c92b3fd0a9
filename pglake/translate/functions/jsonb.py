"""The operators and functions of jsonb."""

from collections.abc import Callable, Sequence
from typing import Any

from pglake.translate.functions.rules import RULES, Call, rule
from pglake.translate.tree import oids
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.jsonb_datums import Jsonb
from pglake.translate.values import comparisons, json_text, jsonb
from pglake.translate.values.context import Context
from pglake.translate.values.derived import derive
from pglake.translate.values.json_text import Step
from pglake.translate.values.sql import cast, checked, is_true, let, quote
from pglake.translate.values.value import Form, Value

#: Each scalar that is searched for is a test of its own.
_MOST_SEARCHED = 50
#: So many digits are within the range of every float.
_SHORT_NUMBER = 36


def jsonb_rule(names: str, arguments: str, *, fallible: bool = False) -> Callable[[Any], Any]:
    """A rule that may also fail on raw text."""

    def register(build: Callable[..., Value | str]) -> Callable[..., Value | str]:
        def checked_build(call: Call, *values: Value) -> Value | str:
            call.context.catalog.require_utf8()
            call.context.fallible |= any(value.form is Form.RAW for value in values)
            return build(call, *values)

        rule(names, arguments, fallible=fallible)(checked_build)
        return build

    return register


def extracted(result_type: int, json: str, raw: bool) -> Value:
    if result_type == oids.TEXT:
        return Value(json_text.text(json, raw=raw), oids.TEXT)
    return jsonb.of_part(json, raw)


def at_path(document: Value, steps: Sequence[Step], result_type: int) -> Value:
    part = jsonb.part(document, steps)
    return jsonb.text(part) if result_type == oids.TEXT else part


@jsonb_rule("-> jsonb_object_field ->> jsonb_object_field_text", "jsonb text")
def _member(call: Call, document: Value, key: Value) -> Value:
    if key.constant is not None:
        return at_path(document, [Step(key.constant)], call.type)
    raw = jsonb.is_raw(document)
    return extracted(call.type, json_text.member(jsonb.marked(document), key.sql, raw), raw)


@jsonb_rule("-> jsonb_array_element ->> jsonb_array_element_text", "jsonb int4")
def _element(call: Call, array: Value, index: Value) -> Value:
    raw = jsonb.is_raw(array)
    if index.constant is None:
        return extracted(call.type, json_text.element(jsonb.marked(array), index.sql), raw)
    if index.constant in (0, -1):
        return jsonb.read(
            array, lambda json: extracted(call.type, json_text.end(json, index.constant), raw)
        )
    return at_path(array, [Step(position=index.constant)], call.type)


jsonb_rule("jsonb_typeof", "jsonb")(lambda call, value: jsonb.type_name(value))


@jsonb_rule("jsonb_array_length", "jsonb", fallible=True)
def _length(call: Call, array: Value) -> Value:
    def build(json: str) -> Value:
        length = f"json_array_length({json_text.required(json, json_text.is_array)})"
        return Value(cast(length, "INTEGER"), oids.INT4, fallible=True)

    return jsonb.read(array, build)


@jsonb_rule("-", "jsonb text", fallible=True)
def _without(call: Call, value: Value, key: Value) -> Value:
    if jsonb.is_raw(value):
        raise Unpushable("removing a key from jsonb that another program wrote")

    def build(json: str) -> Value:
        rest = json_text.without(json_text.required(json, json_text.is_object), call.constant(1))
        return jsonb.of_part(rest, raw=False)._replace(fallible=True)

    return jsonb.read(value, build)


@rule("= <>", "jsonb jsonb")
def _equality(call: Call, left: Value, right: Value) -> str:
    return comparisons.compare(call.context, call.name, left, right, call.collation)


@jsonb_rule("? jsonb_exists", "jsonb text")
def has_key(call: Call, value: Value, key: Value) -> str:
    if key.constant is None or not jsonb.is_document(value):
        found = (
            f"list_contains({jsonb.read_sql(value, jsonb.names)}, {json_text.as_string(key.sql)})"
        )
        return (
            found
            if key.constant is not None
            else f"CASE WHEN {key.sql} IS NOT NULL THEN {found} END"
        )

    # At the top this is a question about a path. Further down it is a search among tags.
    def test(json: str) -> str:
        is_member = f"{json_text.part(json, [Step(key.constant)])} IS NOT NULL"
        is_listed = f"list_contains({jsonb.names(json)}, {json_text.as_string(key.sql)})"
        return f"CASE WHEN {json_text.is_object(json)} THEN {is_member} ELSE {is_listed} END"

    return jsonb.read_sql(value, lambda json: let(test, json))


def if_present(context: Context, value: Value, test: str) -> str:
    """Null just where the value is. `test` may be null for false."""
    context.catalog.require_utf8()
    kind = context.note(jsonb.type_name(value)).sql
    return f"CASE WHEN {kind} IS NOT NULL THEN {is_true(test)} END"


def _scalar_key(content: Any) -> str:
    return json_text.scalar_key_of(content, str(Jsonb(content)))


def _is_scalar(content: Any) -> bool:
    return not isinstance(content, dict | list)


def _holds(value: Value, wanted: Any) -> str:
    """Containment below the top. It is true, or else false or null."""
    raw = jsonb.is_raw(value)
    if _is_scalar(wanted):
        return f"{jsonb.scalar_key(value)} = {_scalar_key(wanted)}"
    if not wanted:
        kind = "object" if isinstance(wanted, dict) else "array"
        return f"{jsonb.type_name(value).sql} = {quote(kind)}"
    if isinstance(wanted, dict):
        return " AND ".join(_holds(jsonb.part(value, [Step(k)]), v) for k, v in wanted.items())

    def among_elements(element: Any) -> str:
        if _is_scalar(element):
            keys = jsonb.read_sql(value, lambda json: jsonb.scalar_keys(json, raw))
            return f"list_contains({keys}, {_scalar_key(element)})"
        if isinstance(element, dict) and len(element) == 1 and _is_scalar(*element.values()):
            ((name, scalar),) = element.items()
            keys = jsonb.read_sql(value, lambda json: jsonb.scalar_keys(json, raw, [Step(name)]))
            return f"list_contains({keys}, {_scalar_key(scalar)})"

        def holds(e: str) -> str:
            return is_true(_holds(Value(json_text.unmarked(e), oids.JSONB, value.form), element))

        tests = json_text.each(jsonb.read_sql(value, json_text.elements), holds)
        return f"list_contains({tests}, true)"

    return " AND ".join(map(among_elements, wanted))


def _size(content: Any) -> int:
    if _is_scalar(content):
        return 1
    return sum(map(_size, content.values() if isinstance(content, dict) else content)) or 1


@jsonb_rule("@> jsonb_contains <@ jsonb_contained", "jsonb jsonb")
def _contains(call: Call, left: Value, right: Value) -> str:
    is_reversed = call.name in ("<@", "jsonb_contained")
    value, wanted = right if is_reversed else left, call.constant(0 if is_reversed else 1).content
    if _size(wanted) > _MOST_SEARCHED:
        raise Unpushable(f"{call.name} with more than {_MOST_SEARCHED} values")
    test = _holds(value, wanted)
    if wanted and isinstance(wanted, list):
        return f"({test})"  # null only where the value is
    if _is_scalar(wanted):
        test += f" OR {_holds(value, [wanted])}"
    return if_present(call.context, value, test)


@jsonb_rule("bool int2 int4 int8 float4 float8 numeric", "jsonb", fallible=True)
def _scalar(call: Call, value: Value) -> Value:
    """Anything but a scalar of the right kind fails in DuckDB's cast, as it does in Postgres's."""

    def convert(text: Value) -> Value:
        if call.type == oids.NUMERIC:
            return RULES["::numeric", "text"].apply(call._replace(arguments=[text]))
        if call.type == oids.BOOL:
            sql = checked(text.sql, lambda t: f"{t} NOT IN ('true', 'false')")
        else:
            sql = checked(text.sql, lambda t: f"strlen({t}) > {_SHORT_NUMBER}")
        sql = cast(sql, "SMALLINT") if call.type == oids.INT2 else sql
        return Value(cast(sql, oids.DUCKDB_TYPES[call.type]), call.type)

    return derive(jsonb.printed(value), lambda text: convert(text)._replace(fallible=True))
