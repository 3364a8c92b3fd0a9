"""LIKE and the functions of regular expressions."""

import re
from collections.abc import Iterable
from functools import partial

from pglake.translate.functions import arrays, regex
from pglake.translate.functions.letters import change_case
from pglake.translate.functions.regex_matches import finds_same_match
from pglake.translate.functions.rules import Call, rule
from pglake.translate.functions.strings import replacing_all, searching
from pglake.translate.tree import oids
from pglake.translate.tree.environment import Unpushable
from pglake.translate.values.derived import derive
from pglake.translate.values.sql import cast, checked, let, quote
from pglake.translate.values.value import Value

_DANGLING_ESCAPE = r"(^|[^\\])(\\\\)*\\$"
_ASCII = 2**128 - 1
#: RE2 takes a millisecond to compile each thousand ranges, and \w has some 750.
_MOST_RANGES = 8000


@rule("~~ !~~ ~~* !~~*", "text|bpchar text")
def _like(call: Call, text: Value, pattern: Value) -> Value:
    searching(call)
    subject, mask = text.sql, pattern.sql
    if pattern.constant is None:
        mask = checked(mask, lambda p: f"regexp_matches({p}, '{_DANGLING_ESCAPE}')")
    elif re.search(_DANGLING_ESCAPE, pattern.constant):
        raise Unpushable("LIKE pattern that ends with the escape character")
    if call.name.endswith("*"):
        lower = partial(change_case, call.context, call.collation, "lower")
        subject = derive(text, lambda value: Value(lower(value.sql), oids.TEXT)).sql
        if pattern.constant is not None and pattern.constant.isascii():
            mask = quote(pattern.constant.lower())
        else:
            mask = lower(mask)
    escape = r" ESCAPE '\'" if pattern.constant is None or "\\" in pattern.constant else ""
    operator = "NOT LIKE" if call.name.startswith("!") else "LIKE"
    return Value(f"({subject} {operator} {mask}{escape})", oids.BOOL, fallible=pattern.varies)


def _flags(call: Call, position: int, allowed: str = "i") -> str:
    flags: str = call.constant(position, "i") if len(call.arguments) > position else ""
    if flags.strip(allowed):
        raise Unpushable(f'{call.name} with the flags "{flags}"')
    return flags


def _reader(call: Call, flags: str) -> regex.Reader:
    return regex.Reader(call.context.catalog, call.collation, call.constant(1), "i" in flags)


def _operands(call: Call, whole: regex.Group) -> tuple[str, str]:
    """The subject and the pattern."""
    subject, within = call.arguments[0].sql, -1
    sets = regex.unrolled(whole)
    if sum(len(regex.ranges(one.members)) * sets.count(one) for one in set(sets)) > _MOST_RANGES:
        subject, within = checked(subject, lambda t: f"strlen({t}) <> length({t})"), _ASCII
        call.context.fallible = True
    return subject, quote(f"(?s){regex.for_re2(whole, within)}")


@rule("~ !~ ~* !~*", "text|bpchar text")
@rule("regexp_like", "text text")
@rule("regexp_like", "text text text")
def _matches(call: Call, *_: Value) -> str:
    whole = _reader(call, "i" if "*" in call.name else _flags(call, 2)).read_test()
    subject, pattern = _operands(call, whole)
    return f"({'NOT ' if '!' in call.name else ''}regexp_matches({subject}, {pattern}))"


def _found_alike(call: Call, whole: regex.Group, groups: Iterable[int] = ()) -> tuple[str, str]:
    """`_operands`, where it counts what the match is, and what these groups of it are."""
    if not finds_same_match(whole, frozenset(groups)):
        raise Unpushable(f"{call.name} with a regular expression that can match in several ways")
    return _operands(call, whole)


def _require_characters(call: Call, whole: regex.Group) -> None:
    """The two step over empty matches differently."""
    if regex.may_be_empty(whole):
        raise Unpushable(f"{call.name} with a regular expression that matches empty text")


def _captured(whole: regex.Group, number: int, sql: str) -> str:
    """DuckDB has empty text for a group that took no part in the match, and Postgres null."""
    is_optional = any(
        number in regex.captures(part._replace(number=0) if isinstance(part, regex.Group) else part)
        for part in regex.parts(whole)
        if isinstance(part, regex.Repeat) or (isinstance(part, regex.Group) and part.branches[1:])
    )
    if is_optional and regex.may_be_empty(regex.captures(whole)[number]):
        raise Unpushable("regular expression with an optional group that matches empty text")
    return f"nullif({sql}, '')" if is_optional else sql


@rule("substring regexp_substr regexp_match", "text text", derived=True)
@rule("regexp_match", "text text text", derived=True)
def _extract(call: Call, *_: Value) -> Value | str:
    whole, gives_array = _reader(call, _flags(call, 2)).read(), call.name == "regexp_match"
    numbers = [] if call.name == "regexp_substr" else sorted(regex.captures(whole))
    numbers = numbers[: None if gives_array else 1] or [0]
    if len(numbers) > 9:
        raise Unpushable("regular expression with more than 9 groups")
    subject, pattern = _found_alike(call, whole, numbers)

    def body(text: str) -> str:
        groups = [_captured(whole, n, f"regexp_extract({text}, {pattern}, {n})") for n in numbers]
        found = f"[{', '.join(groups)}]" if gives_array else groups[0]
        return f"CASE WHEN regexp_matches({text}, {pattern}) THEN {found} END"

    return arrays.of_text(let(body, subject)) if gives_array else let(body, subject)


@rule("regexp_count", "text text")
def _count(call: Call, *_: Value) -> str:
    whole = _reader(call, "").read()
    _require_characters(call, whole)
    return cast("len(regexp_extract_all({}, {}))".format(*_found_alike(call, whole)), "INTEGER")


@rule("regexp_split_to_array regexp_split_to_table", "text text")
def _split(call: Call, *_: Value) -> Value | str:
    whole = _reader(call, "").read()
    _require_characters(call, whole)
    if any(isinstance(part, regex.Anchor) for part in regex.parts(whole)):
        raise Unpushable(f"{call.name} with ^ or $")
    pieces = "string_split_regex({}, {})".format(*_found_alike(call, whole))
    return arrays.of_text(pieces) if call.name.endswith("array") else call.context.unnest(pieces)


@rule("regexp_replace", "text text text", derived=True)
@rule("regexp_replace", "text text text text", derived=True)
def _replace(call: Call, *_: Value) -> str:
    flags = _flags(call, 3, "gi")
    whole, used = _reader(call, flags).read(), []

    def rewritten(escape: re.Match[str]) -> str:
        if escape[1] in ("", "\\"):
            return r"\\"
        used.append(number := 0 if escape[1] == "&" else int(escape[1]))
        return rf"\{number}" if number <= len(regex.captures(whole)) else ""

    new, every = re.sub(r"\\([1-9&\\]?)", rewritten, call.constant(2)), "g" * ("g" in flags)
    if every and new:
        _require_characters(call, whole)
    subject, pattern = _found_alike(call, whole, used)

    def replace(text: str, new: str) -> str:
        return f"regexp_replace({text}, {pattern}, {new}, '{every}')"

    if (every and len(new) > 1) or len(used) > 9:
        return replacing_all(call, replace, subject, quote(new))
    return replace(subject, quote(new))
