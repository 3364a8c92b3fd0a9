"""Postgres's node trees as `nodeToString` writes them and `stringToNode` reads them."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple


class Node:
    """One node. Its fields are its attributes, in Postgres's order and under Postgres's names.

    A value is a Node, a list, None for a null pointer or an empty list, an int, a bool, a Datum,
    or else a token as it was written: see `text_of` and `token_of`.
    """

    __slots__ = ("__dict__", "tag")

    def __init__(self, tag: str, /, **fields: Any) -> None:
        #: In capitals: "QUERY", "OPEXPR", "RANGETBLENTRY".
        self.tag = tag
        self.__dict__.update(fields)

    def get(self, field: str, default: Any = None) -> Any:
        """A field that not every version or variant of the node has."""
        return self.__dict__.get(field, default)

    def replace(self, **changes: Any) -> "Node":
        """A shallow copy with some fields changed."""
        return Node(self.tag, **{**self.__dict__, **changes})

    def __repr__(self) -> str:
        return write(self)

    if TYPE_CHECKING:

        def __getattr__(self, field: str) -> Any: ...
        def __setattr__(self, field: str, value: Any) -> None: ...


class Numbers(list[int]):
    """A list of integers ("i"), OIDs ("o") or transaction ids ("x"), or a bitmap set ("b")."""

    def __init__(self, kind: str, numbers: Any = ()) -> None:
        super().__init__(numbers)
        self.kind = kind


class Datum(NamedTuple):
    """The value of a Const. One that is passed by value has 8 bytes whatever its length."""

    length: int
    data: bytes


_TOKEN = re.compile(r"[(){}]|(?:[^ \n\t(){}\\]+|\\.)+", re.DOTALL)
_WORDS = {"<>": None, "true": True, "false": False}


def parse(text: str) -> Any:
    tokens = iter(_TOKEN.findall(text))
    return _read(next(tokens), tokens)


def parse_constant(text: str) -> Node:
    """Quicker than `parse`. The values of one parameter differ only in their last field."""
    start, _, value = text.rpartition(" :constvalue ")
    constant, (length, *words) = _without_value(start), value.removesuffix("}").split()
    datum = Datum(int(length), bytes([int(byte) & 0xFF for byte in words[1:-1]])) if words else None
    return constant.replace(constvalue=datum)


@lru_cache(maxsize=1024)
def _without_value(start: str) -> Node:
    constant: Node = parse(start + "}")
    return constant


def _read(token: str, tokens: Iterator[str]) -> Any:
    if token == "{":
        return _read_node(tokens)
    if token == "(":
        return _read_list(tokens)
    if token.removeprefix("-").isdecimal() and token.isascii():
        return int(token)
    return _WORDS.get(token, token)


def _read_node(tokens: Iterator[str]) -> Node:
    node = Node(next(tokens))
    fields = node.__dict__
    while (name := next(tokens)) != "}":
        value = _read(next(tokens), tokens)
        if name == ":constvalue" and value is not None:
            next(tokens)
            value = Datum(value, bytes(int(byte) & 0xFF for byte in iter(tokens.__next__, "]")))
        fields[name[1:]] = value
    return node


def _read_list(tokens: Iterator[str]) -> list[Any]:
    items = [_read(token, tokens) for token in iter(tokens.__next__, ")")]
    return Numbers(items[0], items[1:]) if items and items[0] in ("i", "o", "x", "b") else items


def write(value: Any) -> str:
    match value:
        case Node():
            fields = "".join(f" :{name} {write(item)}" for name, item in vars(value).items())
            return f"{{{value.tag}{fields}}}"
        case bool():
            return "true" if value else "false"
        case int() | str():
            return str(value)
        case Datum():
            return f"{value.length} [ {' '.join(map(str, value.data))} ]"
        case Numbers() if value or value.kind == "b":
            return f"({' '.join([value.kind, *map(str, value)])})"
        case _:
            return f"({' '.join(map(write, value))})" if value else "<>"


def text_of(token: Any) -> str:
    """The string in a name field, or in a member of a list of strings such as `colnames`."""
    written = "" if token is None else write(token)
    return re.sub(r"\\(.)", r"\1", written[1:-1] if written[:1] == '"' else written, flags=re.S)


def token_of(text: str) -> str:
    """The token for a name field. In a list of strings it goes between double quotes."""
    return re.sub(r"[ \n\t(){}\\]|^[<\"0-9+-]", r"\\\g<0>", text) or "<>"


def children(node: Node) -> Iterator[Node]:
    """The nodes directly below a node, through any depth of lists."""
    return _nodes_in(list(vars(node).values()))


def _nodes_in(values: list[Any]) -> Iterator[Node]:
    for value in values:
        if type(value) is Node:
            yield value
        elif type(value) is list:
            yield from _nodes_in(value)


def walk(value: Any, enter: Callable[[Node], bool] = lambda node: True) -> Iterator[Node]:
    """Every node in a node or list, parents first, but none below those that `enter` refuses."""
    stack = list(_nodes_in([value]))[::-1]
    while stack:
        yield (node := stack.pop())
        if enter(node):
            stack.extend(reversed(list(children(node))))


def transform(value: Any, change: Callable[[Node], Any]) -> Any:
    """A deep copy in which each node that `change` answers for is replaced by the answer."""
    if type(value) is Node:
        if (changed := change(value)) is not None:
            return changed
        return Node(value.tag, **{k: transform(v, change) for k, v in vars(value).items()})
    if type(value) is list:
        return [transform(item, change) for item in value]
    return Numbers(value.kind, value) if type(value) is Numbers else value


def copy(value: Any) -> Any:
    return transform(value, lambda node: None)
