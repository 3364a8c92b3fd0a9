"""jsonb operators that take a list of keys or a jsonpath, subscripts, and records in FROM."""

from pglake.translate.expressions.expression import apply, cast_through_text, expression, handles
from pglake.translate.expressions.quantifiers import listed
from pglake.translate.expressions.scope import Scope
from pglake.translate.functions import jsonb, jsonb_rows, jsonpath
from pglake.translate.tree import datums, oids
from pglake.translate.tree.catalog import Routine
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.nodes import Node, text_of
from pglake.translate.values import constants, json_text
from pglake.translate.values import jsonb as jsonb_values
from pglake.translate.values.json_text import Step
from pglake.translate.values.sql import unless
from pglake.translate.values.value import Value

_MOST_KEYS = 50


def _keys(scope: Scope, array: Node) -> list[Value]:
    keys = listed(scope, array)
    if keys is None or len(keys) > _MOST_KEYS:
        raise Unpushable("jsonb keys that are not a short list")
    return keys


def _at_path(scope: Scope, document: Node, keys: list[Value], result_type: int) -> Value:
    scope.context.catalog.require_utf8()
    if any(key.varies for key in keys):
        raise Unpushable("jsonb path that is not constant")
    if any(key.null for key in keys):
        return constants.null(result_type)
    steps = [Step.either(str(key.constant)) for key in keys]
    return jsonb.at_path(expression(scope, document), steps, result_type)


@handles("#>(jsonb, _text)", "#>>(jsonb, _text)")
@handles("jsonb_extract_path(jsonb, _text)", "jsonb_extract_path_text(jsonb, _text)")
def _path(scope: Scope, node: Node) -> Value:
    result_type = node.get("opresulttype") or node.funcresulttype
    return _at_path(scope, node.args[0], _keys(scope, node.args[1]), result_type)


@handles("subscript(jsonb)")
def _subscript(scope: Scope, node: Node) -> Value:
    keys = [expression(scope, key) for key in node.refupperindexpr]
    return _at_path(scope, node.refexpr, keys, oids.JSONB)


@handles("?|(jsonb, _text)", "?&(jsonb, _text)")
def _has_keys(scope: Scope, node: Node) -> str:
    """Null keys are skipped."""
    every = scope.context.catalog.operator(node.opno).name == "?&"
    value, keys = expression(scope, node.args[0]), _keys(scope, node.args[1])
    if keys and not jsonb_values.is_document(value) and all(k.constant is not None for k in keys):
        scope.context.fallible |= jsonb_values.is_raw(value)
        wanted = ", ".join(json_text.as_string(key.sql) for key in keys)
        names = jsonb_values.read_sql(value, jsonb_values.names)
        return f"list_has_{'all' if every else 'any'}({names}, [{wanted}])"
    has_key = Routine("?", ["jsonb", "text"])
    tests = [
        f"coalesce({apply(scope, has_key, [value, key], oids.BOOL, 0).sql}, {every})"
        for key in keys
    ]
    return jsonb.if_present(
        scope.context, value, (" AND " if every else " OR ").join(tests) or f"{every}"
    )


@handles("@?(jsonb, jsonpath)", "@@(jsonb, jsonpath)")
@handles(*(f"jsonb_path_{name}(jsonb, jsonpath, jsonb, bool)" for name in jsonpath.FUNCTIONS))
def _by_path(scope: Scope, node: Node) -> Value:
    """The functions' last two arguments are left out when they have their defaults."""
    catalog = scope.context.catalog
    catalog.require_utf8()
    if len(node.args) > 2 or node.args[1].tag not in ("CONST", "PARAM"):
        raise Unpushable("jsonpath that has variables or is not constant")
    document, path = node.args
    const = scope.context.environment.parameter(path) if path.tag == "PARAM" else path
    if const and const.constisnull:
        raise Unpushable("jsonpath that is null")
    if node.tag == "OPEXPR":
        name = "exists" if catalog.operator(node.opno).name == "@?" else "match"
    else:
        name = catalog.function(node.funcid).name.removeprefix("jsonb_path_")
    decoded = datums.decode_path(const.constvalue.data) if const else jsonpath.assumed(name)
    value = jsonpath.FUNCTIONS[name](scope.context, expression(scope, document), decoded)
    return value._replace(fallible=True)


def _read_as(scope: Scope, member: Value, type_oid: int, typmod: int) -> Value:
    """Postgres gives a member's text to the type's input function."""
    if typmod >= 0 or scope.context.catalog.base_type(type_oid) != type_oid:
        raise Unpushable("record column with a modifier or of a domain")
    if type_oid in (oids.TEXT, oids.VARCHAR):
        return member._replace(type=type_oid)
    return cast_through_text(scope, member, type_oid)


def _recordset_column(scope: Scope, array: Value, name: str, type_oid: int, typmod: int) -> Value:
    raw = jsonb_values.is_raw(array)

    def build(element: str) -> Value:
        text = json_text.text(json_text.required(element, json_text.is_object), [Step(name)], raw)
        return _read_as(scope, Value(text, oids.TEXT), type_oid, typmod)

    return jsonb_rows.for_each(scope.context, array, jsonb_rows.array_elements, build)


def _record_column(scope: Scope, document: Value, name: str, type_oid: int, typmod: int) -> Value:
    scope.context.catalog.require_utf8()
    scope.context.fallible = True
    value = _read_as(scope, jsonb.at_path(document, [Step(name)], oids.TEXT), type_oid, typmod)
    is_no_object = f"{jsonb_values.type_name(document).sql} <> 'object'"
    return value.through(lambda sql: unless(is_no_object, sql))


_RECORDS = {
    "jsonb_to_record(jsonb)": _record_column,
    "jsonb_to_recordset(jsonb)": _recordset_column,
}


def columns_in_from(scope: Scope, function: Node) -> list[Value] | None:
    """Of a function in FROM that makes records of jsonb, or documents to look further into."""
    context, call = scope.context, function.funcexpr
    routine = str(context.catalog.function(call.funcid))
    if routine in ("jsonb_each(jsonb)", "jsonb_each_text(jsonb)"):
        document = expression(scope, call.args[0])
        result_type = oids.TEXT if "_text" in routine else oids.JSONB
        return [
            jsonb_rows.keys(context, document),
            jsonb_rows.values(context, document, result_type),
        ]
    if routine == "jsonb_array_elements(jsonb)":
        return [jsonb_rows.documents(context, expression(scope, call.args[0]))]
    if routine not in _RECORDS:
        return None
    document = expression(scope, call.args[0])
    names = map(text_of, function.funccolnames)
    columns = zip(names, function.funccoltypes, function.funccoltypmods, strict=True)
    return [_RECORDS[routine](scope, document, *column) for column in columns]
