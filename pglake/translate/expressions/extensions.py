"""Functions of extensions: pgvector's distances, and the lookup of a key in a map."""

from pglake.translate.expressions.expression import apply, expression, handles
from pglake.translate.expressions.scope import Scope
from pglake.translate.functions import containers
from pglake.translate.tree import datums, oids
from pglake.translate.tree.catalog import Routine
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.nodes import Node
from pglake.translate.tree.queries import EXTERNAL_PARAM, type_of
from pglake.translate.values import forms
from pglake.translate.values.value import Value

#: pgvector's sums are floats, which it adds up in an order that depends on the processor.
_DISTANCES = {
    "vector.l2_distance": "sqrt(pow(list_distance({}, {}), 2)::FLOAT::DOUBLE)",
    "vector.inner_product": "list_inner_product({}, {})::FLOAT::DOUBLE",
    "vector.vector_negative_inner_product": "(-list_inner_product({}, {})::FLOAT::DOUBLE)",
    "vector.cosine_distance": "(1 - list_cosine_similarity({}, {}))",
}


def _numbers(scope: Scope, node: Node) -> str:
    """A vector as a list of doubles."""
    context = scope.context
    if (name := context.catalog.type(type_of(node)).name) != "vector":
        raise Unpushable(f"function of a {name}")
    is_parameter = node.tag == "PARAM" and node.paramkind == EXTERNAL_PARAM
    if not (is_parameter or node.tag == "CONST"):
        # It is text in tables from before vectors were lists.
        return f"({expression(scope, node).sql})::FLOAT[]::DOUBLE[]"
    const = context.environment.parameter(node) if is_parameter else node
    if const is None or const.constisnull:
        return "NULL::DOUBLE[]"
    return f"'{datums.decode_vector(const.constvalue.data)}'::DOUBLE[]"


@handles(*_DISTANCES)
def _distance(scope: Scope, node: Node) -> Value:
    template = _DISTANCES[scope.context.catalog.extension_function(node)]
    sql = template.format(*(_numbers(scope, argument) for argument in node.args))
    scope.context.fallible = True  # with vectors of different lengths
    return Value(sql, oids.FLOAT8)


@handles("vector.vector_dims")
def _dimensions(scope: Scope, node: Node) -> Value:
    return Value(f"len({_numbers(scope, node.args[0])})::INTEGER", oids.INT4)


@handles("pglake.map_entry")
def _map_entry(scope: Scope, node: Node) -> Value:
    entries, key = (expression(scope, argument) for argument in node.args)
    if not entries.field or entries.field["kind"] != "array":
        raise Unpushable("lookup in a map that is not stored")
    (element,), name = entries.field["children"], scope.context.name("entry")
    attnums = {member["name"]: member["attnum"] for member in element["children"]}
    if "key" not in attnums:
        raise Unpushable("lookup in an array that is no map")
    pair = [containers.member(forms.stored(name, element), attnums["key"]), forms.single(key)]
    equals = Routine("=", [scope.context.catalog.type(value.type).name for value in pair])
    is_wanted = apply(scope, equals, pair, oids.BOOL, node.inputcollid)
    return forms.stored(f"list_filter({entries.sql}, lambda {name}: {is_wanted.sql})[1]", element)
