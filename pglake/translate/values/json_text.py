r"""Exact answers from DuckDB's JSON functions.

They would print `1.50` as `1.5`, but copy a number that is too large for a double as it stands. So
a document is first *marked*: each point becomes `.1e999`, which makes every fraction such a number,
and is easy to undo in strings too. They also drop the spaces that Postgres prints, and write
`\u001f` in capitals.

Every function here but `marked` takes SQL for marked text. With `raw`, it is JSON as anyone may
have spelled it. What only Postgres can then settle, such as a repeated key, raises an error.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pglake.translate.tree.environment import SOURCE
from pglake.translate.values.sql import cast, checked, let, quote, unless

_MARK = ".1e999"
_STRING = r'"(?:[^"\\]|\\.)*"'
_FRACTION = r"\.1e999[0-9]"
#: Numbers as Postgres prints them: without an exponent, and never a negative zero.
_NUMBER = rf"(?:[0-9]+|-[1-9][0-9]*)(?:{_FRACTION}+)?|-0{_FRACTION}*[1-9][0-9]*"
_PLAIN_KEY = re.compile(r'[^"\\*]+')
#: A struct's names ignore case.
_FIELD = re.compile(r"[a-z_][a-z_0-9]*")
#: What `strtol` takes, and of that what a JSON pointer does.
_INTEGER = re.compile(r"[ \t\n\v\f\r]*[-+]?[0-9]{1,100}")
_POINTER_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")


class Step(NamedTuple):
    """Into an object by a key, into an array by an index, or into whichever it is."""

    key: str | None = None
    position: int | None = None

    @staticmethod
    def either(text: str) -> "Step":
        is_index = _INTEGER.fullmatch(text) and abs(int(text)) < 2**31
        return Step(text, int(text) if is_index else None)


class _Printed(str):
    """SQL that prints a part. What reads on from there can take the part itself."""

    part: str


def marked(text: str, raw: bool = False) -> str:
    if isinstance(text, _Printed) and not raw:
        return text.part

    def simplified(document: str) -> str:
        """`1.5e3` would be no number once marked. As `1e3` it fails only where it is read."""
        whole = rf"regexp_replace({document}, '({_STRING})|\.[0-9]+([eE])', '\1\2', 'g')"
        whole = unless(rf"regexp_matches({document}, '\\u002[eE]')", whole)
        is_odd = rf"regexp_matches({document}, '\.[0-9]+[eE]|\\u002[eE]')"
        return f"CASE WHEN {is_odd} THEN {whole} ELSE {document} END"

    return f"replace({let(simplified, text) if raw else text}, '.', '{_MARK}')"


def unmarked(json: str) -> str:
    return f"replace({json}, '{_MARK}', '.')"


def mark_constant(text: str) -> str:
    return text.replace(".", _MARK)


def each(items: str, body: Callable[[str], str], function: str = "list_transform") -> str:
    return f"{function}({items}, lambda e: {body('e')})"


def is_array(json: str) -> str:
    return f"prefix({json}, '[')"


def is_object(json: str) -> str:
    return f"prefix({json}, '{{')"


def is_string(json: str) -> str:
    return f"""prefix({json}, '"')"""


def is_container(json: str) -> str:
    return f"ascii({json}) IN (91, 123)"


def required(json: str, is_kind: Callable[[str], str]) -> str:
    return checked(json, lambda j: f"NOT {is_kind(j)}")


def type_name(json: str) -> str:
    names = {"{": "object", "[": "array", '"': "string", "t": "boolean", "f": "boolean"}
    arms = "".join(f"WHEN {ord(first)} THEN '{name}' " for first, name in names.items())
    body = "CASE {0} " + arms + "WHEN 110 THEN 'null' ELSE CASE WHEN {0} > 0 THEN 'number' END END"
    return let(body.format, f"ascii({json})")


def _pointer(steps: Sequence[Step]) -> str | None:
    """A JSON pointer takes a number for a key or an index, and anything else for a key."""
    pointer = ""
    for key, index in steps:
        if key is None or (index is not None) != bool(_POINTER_INDEX.fullmatch(key)):
            return None
        if index is None and key.isdecimal():
            return None
        pointer += "/" + key.replace("~", "~0").replace("/", "~1")
    return pointer


def _path(steps: Sequence[Step]) -> str | None:
    path = "$"
    for key, index in steps:
        if key is None and index is not None:
            path += f"[{'#' * (index < 0)}{index}]"
        elif key is not None and index is None and _PLAIN_KEY.fullmatch(key):
            path += f'."{key}"'
        else:
            return None
    return path


def _extract(json: str, path: str) -> str:
    return cast(f"json_extract({json}, {path})", "VARCHAR")


def _direct(steps: Sequence[Step]) -> str | None:
    """The steps as one argument of DuckDB's functions, if they can be."""
    steps = [Step(key and mark_constant(key), index) for key, index in steps]
    path = _pointer(steps) or _path(steps)
    return path and quote(path)


def _with_one(json: str, key: str) -> str:
    """Of a repeated key, Postgres takes the last and DuckDB the first."""

    def body(document: str, name: str) -> str:
        quoted = f"""'"' || {name} || '"'"""
        lost = f"strlen({document}) - strlen(replace({document}, {quoted}, ''))"
        may_repeat = rf"contains({document}, '\') OR {lost} > strlen({name}) + 2"
        same = each(f"json_keys({document})", lambda key: f"{key} = {name}", "list_filter")
        return unless(f"CASE WHEN {may_repeat} THEN len({same}) > 1 END", document)

    return let(body, json, key)


def part(json: str, steps: Sequence[Step], raw: bool = False) -> str:
    if not steps:
        return _extract(json, "'$'") if raw else json
    key, index = steps[0]
    path = _direct(steps)
    if len(steps) > 1 and (raw or not path):
        return part(part(json, steps[:1], raw), steps[1:], raw)
    if raw and key is not None:
        json = _with_one(json, quote(mark_constant(key)))
    if path:
        return _extract(json, path)
    return let(lambda j: f"coalesce({part(j, [Step(key)])}, {part(j, [Step(None, index)])})", json)


def member(json: str, key: str, raw: bool) -> str:
    """By SQL for a key."""

    def body(document: str, name: str) -> str:
        pointer = f"'/' || replace(replace({name}, '~', '~0'), '/', '~1')"
        found = _extract(_with_one(document, name) if raw else document, pointer)
        return f"CASE WHEN {is_object(document)} THEN {found} END"

    return let(body, json, marked(key))


def element(json: str, index: str) -> str:
    """By SQL for an index. Postgres keeps a lone scalar as an array of one, and `->` shows it."""

    def body(array: str, i: str) -> str:
        path = f"'$[' || CASE WHEN {i} < 0 THEN '#' ELSE '' END || {i} || ']'"
        scalar = f"CASE WHEN {i} IN (0, -1) THEN {array} END"
        return f"CASE WHEN {is_container(array)} THEN {_extract(array, path)} ELSE {scalar} END"

    return let(body, json, index)


def end(json: str, index: int) -> str:
    """As `element`, for the constant 0 or -1."""

    def body(array: str) -> str:
        found = part(array, [Step(position=index)])
        return f"CASE WHEN {is_container(array)} THEN {found} ELSE {array} END"

    return let(body, json)


def without(json: str, key: str) -> str:
    """An object without one of its members."""
    return cast(f"json_remove({json}, {_direct([Step(key)])})", "VARCHAR")


def elements(json: str) -> str:
    """A list, which is empty for anything but an array."""
    return cast(f"json_extract({json}, '$[*]')", "VARCHAR[]")


def values(json: str) -> str:
    return cast(f"json_extract({json}, '$.*')", "VARCHAR[]")


def _spelled(json: str, punctuation: str) -> str:
    """Only if all its numbers are as Postgres would print them."""
    pattern = rf"(?:{_STRING}|{punctuation}|true|false|null|{_NUMBER})*"
    return checked(json, lambda j: f"NOT regexp_full_match({j}, '{pattern}')")


def as_raw(json: str) -> str:
    """A part of raw text, as text that Postgres reads to the same value."""
    return unmarked(_spelled(json, r"[\[\]{},:]"))


def printed(json: str, raw: bool = False) -> str:
    """A part as Postgres prints it. Only Postgres can put the keys of raw text in order."""

    def spaced(j: str) -> str:
        # The comma at the end leaves no rest, in which a match could start inside a string.
        pieces = rf"""regexp_replace({j} || ',', '(?:{_STRING}|[^",:])*[,:]', '\0 ', 'g')"""
        return f"CASE WHEN {is_container(j)} THEN rtrim({pieces}, ', ') ELSE {j} END"

    def in_small_letters(j: str) -> str:
        codes = "['0B', '0E', '0F', '1A', '1B', '1C', '1D', '1E', '1F']"
        change = r"lambda s, code: replace(s, '\u00' || code, '\u00' || lower(code))"
        changed = rf"list_reduce({codes}, {change}, replace({j}, '\\', chr(1)))"
        return (
            rf"CASE WHEN contains({j}, '\u00') THEN replace({changed}, chr(1), '\\') ELSE {j} END"
        )

    json = _spelled(json, r"[\[\],]|\{\}") if raw else json
    result = _Printed(let(in_small_letters, let(spaced, unmarked(json))))
    result.part = json
    return result


def string(json: str) -> str:
    def body(j: str) -> str:
        plain = f"""replace({j}, '"', '')"""
        return rf"CASE WHEN contains({j}, '\') THEN json_extract_string({j}, '$') ELSE {plain} END"

    return unmarked(let(body, json))


def text(json: str, steps: Sequence[Step] = (), raw: bool = False) -> str:
    """What `->>` gives for the part that the steps lead to. Without any, `json` is a part."""

    def of_part(j: str) -> str:
        other = f"WHEN {j} <> 'null' THEN {printed(j, raw) if raw else unmarked(j)}"
        if not raw:
            other = f"WHEN {is_container(j)} THEN {printed(j)} {other}"
        return f"CASE WHEN {is_string(j)} THEN {string(j)} {other} END"

    return let(of_part, part(json, steps, raw) if steps else json)


def members(json: str, ways: Sequence[Sequence[Step]]) -> str | None:
    """A list of the parts that these lead to, if one parse can give them."""
    paths = [path for path in map(_direct, ways) if path]
    return _listed(json, paths) if len(paths) == len(ways) else None


def members_of_each(array: str, ways: Sequence[Sequence[Step]], otherwise: str) -> str:
    """`members` of each element, in one parse of an array that holds no other array and no null."""
    keys = [way[0].key for way in ways if len(way) == 1 and _FIELD.fullmatch(way[0].key or "")]
    if len(keys) < len(ways):
        return otherwise
    structure = ", ".join(f'"{key}": "JSON"' for key in keys)
    listed = ", ".join(f"struct_extract(e, '{key}')::VARCHAR" for key in keys)
    found = each(f"json_transform({array}, '[{{{structure}}}]')", lambda _: f"[{listed}]")
    is_plain = f"{is_array(array)} AND {array} NOT LIKE '[%[%' AND NOT contains({array}, 'null')"
    return f"CASE WHEN {is_plain} THEN {found} ELSE {otherwise} END"


def _listed(json: str, paths: Sequence[str]) -> str:
    return cast(f"json_extract({json}, [{', '.join(paths)}])", "VARCHAR[]")


def parsed_once(expressions: Sequence[str], parts: str) -> tuple[str, list[str]] | None:
    """For expressions that read several parts of the document `SOURCE`.

    Gives SQL for a list of those parts, and the expressions over that list, named `parts`.
    """
    before, after = map(re.escape, _extract(marked(SOURCE), "PATH").split("PATH"))
    reading = re.compile(f"{before}('(?:[^']|'')*'){after}")
    found = [path for expression in expressions for path in reading.findall(expression)]
    if len(found) < 2:
        return None
    paths = list(dict.fromkeys(found))
    return _listed(marked(SOURCE), paths), [
        reading.sub(lambda match: f"{parts}[{paths.index(match[1]) + 1}]", expression)
        for expression in expressions
    ]


def equality_key(text: str) -> str:
    """For unmarked text as Postgres prints it: without the zeros at the end of fractions."""
    pattern = rf"({_STRING})|(\.[0-9]*[1-9])0*|\.0+"

    def body(t: str) -> str:
        trimmed = rf"regexp_replace({t}, '{pattern}', '\1\2', 'g')"
        has_zeros = rf"contains({t}, '.') AND regexp_matches({t}, '\.[0-9]*0\b')"
        return f"CASE WHEN NOT {is_string(t)} AND {has_zeros} THEN {trimmed} ELSE {t} END"

    return let(body, text)


def scalar_key(json: str, raw: bool) -> str:
    """Of a part: what `scalar_key_of` gives for an equal scalar, and for no container."""

    def body(j: str) -> str:
        plain = _spelled(j, ",") if raw else j
        number = f"rtrim(rtrim({unmarked(plain)}, '0'), '.')"
        return (
            f"CASE WHEN {is_string(j)} THEN {j} WHEN {is_container(j)} THEN '' "
            f"WHEN contains({j}, '.') THEN {number} ELSE {plain} END"
        )

    return let(body, json)


def as_string(text: str) -> str:
    """The part that is this text."""
    return cast(f"to_json({marked(text)})", "VARCHAR")


def scalar_key_of(content: object, printed_text: str) -> str:
    if isinstance(content, str):
        return as_string(quote(content))
    return quote(printed_text.rstrip("0").rstrip(".") if "." in printed_text else printed_text)
