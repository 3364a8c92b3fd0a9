"""Arrays. Those that get here have one dimension and start at 1, as all lists do."""

from collections.abc import Callable, Sequence

from pglake.protocol import Field
from pglake.translate.functions.rules import Call, rule
from pglake.translate.functions.strings import printed, searching
from pglake.translate.tree import datums, oids
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.nodes import Node
from pglake.translate.values import comparisons, constants, forms
from pglake.translate.values.context import Context
from pglake.translate.values.sql import cast, let
from pglake.translate.values.value import Form, Value
from pglake.types import KIND_OF_OID, KINDS

_TEXT_ARRAY = 1009
_MOST_ELEMENTS = 2000
#: Elements that are the same in a list as alone, and need no type modifier to be understood.
_BUILDABLE = oids.DUCKDB_TYPES.keys() - {oids.BPCHAR, oids.INTERVAL}


def _field(kind: str, type_oid: int, *children: Field) -> Field:
    return Field(
        id=0,
        name="",
        required=False,
        kind=kind,
        type=KINDS[kind].iceberg,
        children=list(children),
        attnum=0,
        pg_type=type_oid,
        typmod=-1,
    )


def of(sql: str, array_type: int, element_type: int) -> Value:
    """A computed list. Only with plain elements can more be calculated from it."""
    if element_type not in _BUILDABLE:
        return Value(sql, array_type, Form.STORED)
    field = _field("array", array_type, _field(KIND_OF_OID[element_type], element_type))
    return Value(sql, array_type, Form.STORED, field=field)


def of_text(sql: str) -> Value:
    return of(sql, _TEXT_ARRAY, oids.TEXT)


def built(context: Context, array_type: int, items: Sequence[Value]) -> Value:
    element_type = context.catalog.type(array_type).element
    if element_type not in _BUILDABLE or len(items) > _MOST_ELEMENTS:
        raise Unpushable("array of this type or length")
    sql = cast(f"[{', '.join(item.sql for item in items)}]", f"{oids.DUCKDB_TYPES[element_type]}[]")
    return of(sql, array_type, element_type)


def constant(context: Context, array_type: int, const: Node | None) -> Value:
    """Without a Const, what to assume of a parameter."""
    catalog = context.catalog
    if const is None:
        items = [constants.assumed(catalog.type(array_type).element, catalog)]
    elif const.constisnull:
        return constants.null(array_type)
    elif datums.is_plain_array(const.constvalue.data):
        items = constants.elements(const, catalog)
    else:
        raise Unpushable("array of several dimensions, or that does not start at 1")
    array = built(context, array_type, items)
    return array._replace(constant=tuple(item.constant for item in items), assumed=const is None)


def item_of(array: Value, sql: str = "item") -> Value:
    if not array.field or array.field["kind"] != "array":
        raise Unpushable("part of an array of this kind")
    return forms.stored(sql, array.field["children"][0])


def element(array: Value, index: Value) -> Value:
    template = "CASE WHEN {1} > 0 THEN {0}[{1}] END"
    return item_of(array, let(template.format, array.sql, index.sql))


def between(array: Value, first: Value | None, last: Value | None) -> Value:
    """A slice. DuckDB would count a negative bound from the end."""
    item_of(array)
    template = "{0}[CASE WHEN {1} < 1 THEN 1 ELSE {1} END:CASE WHEN {2} < 0 THEN 0 ELSE {2} END]"
    bounds = first.sql if first else "1", last.sql if last else str(2**31)
    return array.at(let(template.format, array.sql, *bounds))


def converted(array: Value, array_type: int, change: Callable[[Value], Value]) -> Value:
    item = change(item_of(array))
    if item.type not in _BUILDABLE:
        raise Unpushable("cast to an array of this type")
    return of(f"list_transform({array.sql}, lambda item: {item.sql})", array_type, item.type)


def are_searchable(context: Context, collation: int, *values: Value) -> bool:
    """Whether these arrays and single values hold one type, whose equality is DuckDB's."""
    singles = [
        item_of(value) if value.form is Form.STORED and value.field else value for value in values
    ]
    kinds = {oids.TEXT if single.type == oids.VARCHAR else single.type for single in singles}
    return len(kinds) == 1 and all(comparisons.is_plain(context, one, collation) for one in singles)


def _require_searchable(call: Call, *values: Value) -> None:
    if not are_searchable(call.context, call.collation, *values):
        raise Unpushable(f"{call.name} of arrays of this type")


def quantified(
    context: Context, operator: str, left: Value, array: Value, collation: int, *, every: bool
) -> str:
    """`left operator ANY (array)`, or ALL."""
    left, item = forms.single(left), item_of(array)

    def body(value: str, items: str) -> str:
        if operator == ("<>" if every else "=") and are_searchable(context, collation, left, array):
            known = f"len({items}) = 0 OR {value} IS NOT NULL AND NOT {_has_null(items)}"
            found = f"list_contains({items}, {value})"
            return f"CASE WHEN {found} THEN {not every} WHEN {known} THEN {every} END"
        test = comparisons.compare(context, operator, left.at(value), item, collation)
        return let(
            lambda tests: (
                f"CASE WHEN list_contains({tests}, {not every}) THEN {not every} "
                f"WHEN NOT {_has_null(tests)} THEN {every} END"
            ),
            f"list_transform({items}, lambda item: {test})",
        )

    return let(body, left.sql, array.sql)


def _has_null(items: str) -> str:
    return f"(coalesce(list_position({items}, NULL), 0 * len({items})) > 0)"


@rule("@> <@ &&", "anyarray anyarray")
def containment(call: Call, whole: Value, part: Value) -> str:
    """Nulls are in no array."""
    _require_searchable(call, whole, part)
    if call.name == "&&":
        return f"list_has_any({whole.sql}, {part.sql})"
    if call.name == "<@":
        whole, part = part, whole
    template = f"CASE WHEN list_has_all({{0}}, {{1}}) THEN NOT {_has_null('{1}')} "
    template += "WHEN len({0}) + len({1}) >= 0 THEN false END"
    return let(template.format, whole.sql, part.sql)


@rule("= <>", "anyarray anyarray")
def _equality(call: Call, left: Value, right: Value) -> str:
    return comparisons.compare(call.context, call.name, left, right, call.collation)


@rule("unnest", "anyarray")
def _unnest(call: Call, array: Value) -> Value:
    if (field := item_of(array).field) and field["kind"] == "composite":
        raise Unpushable("unnest of an array of composites")
    return item_of(array, call.context.unnest(array.sql))


@rule("cardinality", "anyarray")
def _cardinality(call: Call, array: Value) -> str:
    if array.form is not Form.STORED or (array.field and array.field["kind"] != "array"):
        raise Unpushable("length of an array that is not kept as a list")
    return cast(f"len({array.sql})", "INTEGER")


@rule("array_length array_upper array_lower", "anyarray int4")
def _bound(call: Call, array: Value, dimension: Value) -> str:
    length = f"nullif({_cardinality(call, array)}, 0)"
    bound = f"({length} * 0 + 1)" if call.name == "array_lower" else length
    return f"CASE WHEN {dimension.sql} = 1 THEN {bound} END"


@rule("array_position", "anycompatiblearray anycompatible")
def _position(call: Call, array: Value, item: Value) -> str:
    _require_searchable(call, array, item)
    return f"list_position({array.sql}, {item.sql})"


@rule("array_remove", "anycompatiblearray anycompatible")
def _remove(call: Call, array: Value, item: Value) -> Value:
    _require_searchable(call, array, item)
    template = "list_filter({0}, lambda item: item IS DISTINCT FROM {1})"
    return array.at(let(template.format, array.sql, item.sql))


@rule("|| array_cat", "anycompatiblearray anycompatiblearray")
@rule("|| array_append", "anycompatiblearray anycompatible")
@rule("|| array_prepend", "anycompatible anycompatiblearray")
def _join(call: Call, *parts: Value) -> Value:
    """A null array counts as empty, unless both are."""
    lists = [p if p.type == call.type else built(call.context, call.type, [p]) for p in parts]
    element_type = call.context.catalog.type(call.type).element
    if any(item_of(one).type not in _BUILDABLE for one in lists):
        raise Unpushable("joining of arrays of this type")
    template = "CASE WHEN {0} IS NOT NULL OR {1} IS NOT NULL THEN list_concat({0}, {1}) END"
    return of(let(template.format, *(one.sql for one in lists)), call.type, element_type)


@rule("array_to_string", "anyarray text")
def _to_string(call: Call, array: Value, separator: Value) -> str:
    call.constant(1)
    texts = f"list_transform({{0}}, lambda item: {printed(item_of(array))})"

    def body(items: str) -> str:
        joined = f"list_aggr({texts.replace('{0}', items, 1)}, 'string_agg', {separator.sql})"
        return f"CASE WHEN {items} IS NOT NULL THEN coalesce({joined}, '') END"

    return let(body, array.sql)


@rule("string_to_array string_to_table", "text text")
def _from_string(call: Call, text: Value, separator: Value) -> Value | str:
    searching(call)
    if not call.constant(1):
        raise Unpushable(f"{call.name} with an empty separator")
    template = "CASE WHEN {0} = '' THEN [] ELSE string_split({0}, {1}) END"
    pieces = let(template.format, text.sql, separator.sql)
    return of_text(pieces) if call.name.endswith("array") else call.context.unnest(pieces)
