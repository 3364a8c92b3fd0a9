"""Lax jsonpath: keys, subscripts, `[*]`, and filters that compare with literals.

A path's result is a list of marked texts. None of these steps raises an error in Postgres.
"""

from collections.abc import Callable
from decimal import Decimal
from functools import partial

from pglake.translate.tree import oids
from pglake.translate.tree.environment import Unpushable
from pglake.translate.tree.jsonb_datums import Jsonb, PathItem, Step
from pglake.translate.values import json_text, jsonb
from pglake.translate.values.context import Context
from pglake.translate.values.derived import derivation_of
from pglake.translate.values.json_text import each
from pglake.translate.values.sql import is_true, let, quote, unless
from pglake.translate.values.value import Value

_OPERATORS = {
    Step.EQUAL: "=",
    Step.NOT_EQUAL: "<>",
    Step.LESS: "<",
    Step.GREATER: ">",
    Step.AT_MOST: "<=",
    Step.AT_LEAST: ">=",
}
_LITERALS = (Step.NULL, Step.STRING, Step.NUMBER, Step.BOOL)


def _as_array(json: str) -> str:
    return f"CASE WHEN {json_text.is_array(json)} THEN {json_text.elements(json)} ELSE [{json}] END"


def _unwrapped(items: str) -> str:
    def body(listed: str) -> str:
        is_nested = f"list_contains({each(listed, json_text.is_array)}, true)"
        return f"CASE WHEN {is_nested} THEN flatten({each(listed, _as_array)}) ELSE {listed} END"

    return let(body, items)


def _present(items: str) -> str:
    return each(items, lambda e: f"{e} IS NOT NULL", "list_filter")


def _compared(json: str, operator: str, literal: object, raw: bool, *, is_left: bool) -> str:
    """Values of different types are incomparable, but differ from null."""

    def holds(own: str, other: str) -> str:
        return f"{own} {operator} {other}" if is_left else f"{other} {operator} {own}"

    if_equal, if_null = str(operator in ("=", "<=", ">=")), str(operator == "<>")
    if literal is None:
        return f"CASE WHEN {json} = 'null' THEN {if_equal} ELSE {if_null} END"
    if isinstance(literal, str):
        is_alike = json_text.is_string(json)
        test = holds(json_text.string(json), quote(literal))
    elif isinstance(literal, Decimal):
        is_alike = f"ascii({json}) BETWEEN {ord('-')} AND {ord('9')}"
        text = str(Jsonb(literal))

        def numbers(own: str) -> str:
            other = f"'{text}'::DOUBLE"
            key = json_text.scalar_key(json, raw)
            tie = unless(f"{key} <> {json_text.scalar_key_of(literal, text)}", if_equal)
            return f"CASE WHEN {own} = {other} THEN {tie} ELSE {holds(own, other)} END"

        # A number of raw text may have lost its fraction.
        digits = json_text.as_raw(json) if raw else json_text.unmarked(json)
        test = let(numbers, f"{digits}::DOUBLE")
    else:
        is_alike = f"{json} IN ('true', 'false')"
        test = holds(f"({json} = 'true')", str(literal))
    return f"CASE WHEN {is_alike} THEN {test} WHEN {json} = 'null' THEN {if_null} END"


def _keys(item: PathItem) -> tuple[json_text.Step, ...]:
    """The steps of a path that has only keys. Else none."""
    keys = []
    while item.next:
        item = item.next
        if item.step is not Step.KEY:
            return ()
        keys.append(json_text.Step(item.value))
    return tuple(keys)


class _Path:
    """Evaluates paths that start at `$`, or within a filter at `@`."""

    def __init__(self, start: Value | str, raw: bool) -> None:
        self._start, self._raw = start, raw

    def items(self, item: PathItem, *, unwrap: bool = False) -> str:
        head, filtered = self.divided(item, unwrap=unwrap)
        start = self._start
        items = head(start) if isinstance(start, str) else jsonb.read_sql(start, head)
        return self._after(items, filtered)

    def divided(
        self, item: PathItem, *, unwrap: bool = False
    ) -> tuple[Callable[[str], str], list[PathItem]]:
        """What gives the items that reach the first filter, and the steps from there on."""
        if item.step is not (Step.CURRENT if isinstance(self._start, str) else Step.ROOT):
            raise Unpushable("jsonpath that starts with a value, or has $ inside a filter")
        steps = []
        while item.next:
            item = item.next
            # Keys and filters apply to the elements of an array.
            steps += [PathItem(Step.ANY_ELEMENT)] * (item.step in (Step.KEY, Step.FILTER)) + [item]
        steps += [PathItem(Step.ANY_ELEMENT)] * unwrap
        plain = next((n for n, step in enumerate(steps) if step.step is Step.FILTER), len(steps))

        def found(json: str) -> str:
            unwraps = bool(steps) and steps[0].step is Step.ANY_ELEMENT
            items = self._after(_as_array(json) if unwraps else f"[{json}]", steps[unwraps:plain])
            return f"CASE WHEN {json} IS NOT NULL THEN {items} END"

        return partial(let, found), steps[plain:]

    def _after(self, items: str, steps: list[PathItem]) -> str:
        for step in steps:
            items = self._step(items, step)
        return items

    def _step(self, items: str, item: PathItem) -> str:
        raw = self._raw
        match item.step:
            case Step.ANY_ELEMENT:
                return _unwrapped(items)
            case Step.KEY:
                way = [json_text.Step(item.value)]
                return _present(each(items, lambda e: json_text.part(e, way, raw)))
            case Step.INDEX:
                return _present(each(items, lambda e: f"({_as_array(e)})[{item.value + 1}]"))
            case Step.FILTER:
                (test,) = item.operands
                return each(items, lambda e: is_true(_Path(e, raw).test(test)), "list_filter")
        raise Unpushable("jsonpath with a predicate for a step")

    def test(self, item: PathItem) -> str:
        """Null stands for unknown."""
        if item.next or not item.operands or item.step is Step.FILTER:
            raise Unpushable("jsonpath that is not a predicate")
        first = item.operands[0]
        match item.step:
            case Step.AND | Step.OR:
                return f"({f' {item.step.name} '.join(map(self.test, item.operands))})"
            case Step.NOT:
                return f"(NOT {self.test(first)})"
            case Step.IS_UNKNOWN:
                return f"({self.test(first)} IS NULL)"
            case Step.EXISTS:
                return f"(len({self.items(first)}) > 0)"
        is_left = first.step not in _LITERALS
        path, literal = item.operands if is_left else reversed(item.operands)
        if literal.step not in _LITERALS or literal.next:
            raise Unpushable("jsonpath that compares two paths")
        operator = _OPERATORS[item.step]

        def compared(json: str) -> str:
            return _compared(json, operator, literal.value, self._raw, is_left=is_left)

        return self._any(path, compared)

    def _any(self, path: PathItem, compared: Callable[[str], str]) -> str:
        """Whether any of the path's items passes."""
        body = "CASE WHEN list_contains({0}, true) THEN true WHEN list_count({0}) = len({0}) "
        tests = each(self.items(path, unwrap=True), compared)
        over_all = let((body + "THEN false END").format, tests)
        if not (lone := self._lone(path)):
            return over_all
        body = f"CASE WHEN lone IS NULL THEN {over_all} ELSE {compared('lone')} END"
        return f"invoke(lambda lone: {body}, {lone})"

    def _lone(self, item: PathItem) -> str | None:
        """The one item of a path of keys that meets no array, which takes no lists. Else null."""
        keys = _keys(item)

        def found(json: str) -> str:
            body = f"CASE WHEN NOT {json_text.is_array('{0}')} THEN {{0}} END"
            return let(body.format, json_text.part(json, keys, self._raw))

        start = self._start
        if not keys or not (isinstance(start, str) or derivation_of(start)):
            return None
        return found(start) if isinstance(start, str) else jsonb.read_sql(start, found)


class _FlatItem(_Path):
    """A filter's `@` that holds no array, as the list `e` of the members that are compared."""

    def __init__(self) -> None:
        super().__init__("e", raw=False)
        self.ways: list[tuple[json_text.Step, ...]] = []

    def items(self, item: PathItem, *, unwrap: bool = False) -> str:
        raise Unpushable("more than a comparison of members")

    def _any(self, path: PathItem, compared: Callable[[str], str]) -> str:
        if path.step is not Step.CURRENT or not (keys := _keys(path)):
            raise Unpushable("more than a comparison of members")
        self.ways += [keys] * (keys not in self.ways)
        body = f"CASE WHEN member IS NULL THEN false ELSE {compared('member')} END"
        return f"invoke(lambda member: {body}, e[{self.ways.index(keys) + 1}])"


def _any_flat_item(document: Value, path: PathItem) -> str | None:
    """For a path that ends in its only filter, from members that a native copy can keep.

    Null for a document in which an item holds an array.
    """
    head, filtered = _Path(document, raw=False).divided(path)
    if len(filtered) != 1 or jsonb.is_raw(document) or not derivation_of(document):
        return None
    item = _FlatItem()
    try:
        test = is_true(item.test(*filtered[0].operands))
    except Unpushable:
        return None
    if not (members := json_text.members("e", item.ways)):
        return None

    def if_flat(items: str) -> str:
        nested = each(items, "contains({}, '[')".format)
        return (
            f"CASE WHEN NOT list_contains({nested}, true) THEN {each(items, lambda _: members)} END"
        )

    def of_items(json: str) -> str:
        found = let(if_flat, head(json))
        if path.next and path.next.step is Step.ANY_ELEMENT and path.next.next is filtered[0]:
            return json_text.members_of_each(json, item.ways, found)
        return found

    listed = jsonb.read_sql(document, partial(let, of_items))
    return f"list_contains({each(listed, lambda _: test)}, true)"


def _items(document: Value, path: PathItem) -> str:
    return _Path(document, jsonb.is_raw(document)).items(path)


def _as_value(document: Value, json: str) -> Value:
    """An item may be the document itself, with its spaces."""
    return jsonb.of_part(json_text.part(json, (), raw=True), jsonb.is_raw(document))


def _exists(context: Context, document: Value, path: PathItem) -> Value:
    found, quick = f"(len({_items(document, path)}) > 0)", _any_flat_item(document, path)
    return Value(f"coalesce({quick}, {found})" if quick else found, oids.BOOL)


def _match(context: Context, document: Value, path: PathItem) -> Value:
    test = _Path(document, jsonb.is_raw(document)).test(path)
    return Value(f"CASE WHEN {jsonb.type_name(document).sql} <> '' THEN {test} END", oids.BOOL)


def _first(context: Context, document: Value, path: PathItem) -> Value:
    return _as_value(document, f"({_items(document, path)})[1]")


def _array(context: Context, document: Value, path: PathItem) -> Value:
    return _as_value(document, f"('[' || array_to_string({_items(document, path)}, ',') || ']')")


def _rows(context: Context, document: Value, path: PathItem) -> Value:
    value = _as_value(document, "e")
    return value.at(context.unnest(each(_items(document, path), lambda _: value.sql)))


#: By what follows `jsonb_path_` in their names.
FUNCTIONS = {
    "exists": _exists,
    "match": _match,
    "query": _rows,
    "query_first": _first,
    "query_array": _array,
}


def assumed(function: str) -> PathItem:
    """What a parameter is taken to be while planning."""
    root = PathItem(Step.ROOT)
    return PathItem(Step.EXISTS, operands=(root,)) if function == "match" else root
