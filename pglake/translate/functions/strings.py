"""Functions of text, and casts to it."""

from collections.abc import Callable

from pglake.translate.functions.letters import change_case
from pglake.translate.functions.rules import INTEGER, Call, row, rule
from pglake.translate.tree import oids
from pglake.translate.tree.environment import Unpushable
from pglake.translate.values import comparisons, numerics
from pglake.translate.values.sql import cast, let, unless
from pglake.translate.values.value import Form, Value

#: DuckDB builds 2,048 strings at a time, whatever its memory limit. Postgres builds longer ones.
_LONGEST = 50_000


def searching(call: Call) -> None:
    """A search for a substring goes by bytes only under a deterministic collation."""
    call.context.catalog.collation(call.collation)


def printed(value: Value) -> str:
    """What the type's output function gives, for types where no setting changes that."""
    if value.form is Form.RAW:
        raise Unpushable("the text of jsonb that another program wrote")
    if value.type in oids.STRINGS or value.form is Form.LABEL or value.type == oids.JSONB:
        return value.sql
    if value.type == oids.NUMERIC:
        return numerics.to_text(value)
    if value.type == oids.BOOL:
        return f"left({cast(value.sql, 'VARCHAR')}, 1)"
    if value.type in (*oids.INTEGERS, oids.UUID):
        return cast(value.sql, "VARCHAR")
    raise Unpushable("conversion to text that depends on the session's settings")


rule("upper lower", "text", derived=True)(
    lambda call, text: change_case(call.context, call.collation, call.name, text.sql)
)
rule("text", "bpchar")(lambda call, text: comparisons.trimmed(text))
rule("::text ::varchar", f"{INTEGER}|numeric|uuid|anyenum|jsonb")(lambda call, a: printed(a))
rule("concat", "any")(lambda call, *parts: f"concat({', '.join(map(printed, parts))})")
rule("concat_ws", "text any")(lambda call, *parts: f"concat_ws({', '.join(map(printed, parts))})")
for _types in ("text text|anynonarray", "anynonarray text"):
    rule("||", _types)(lambda call, *parts: f"({' || '.join(map(_as_text, parts))})")


def _as_text(value: Value) -> str:
    """A cast to text, which for a few types is not what they print."""
    if value.type == oids.BPCHAR:
        return comparisons.trimmed(value).sql
    return cast(value.sql, "VARCHAR") if value.type == oids.BOOL else printed(value)


row("text", "bool", "CAST({0} AS VARCHAR)")
row("||", "bytea bytea", "({0} || {1})")
row("length char_length character_length", "text", "CAST(length({0}) AS INTEGER)", derived=True)
row("length char_length character_length", "bpchar", "CAST(length(rtrim({0}, ' ')) AS INTEGER)")
row("octet_length", "text|bpchar", "CAST(strlen({0}) AS INTEGER)")
row("length octet_length", "bytea", "CAST(octet_length({0}) AS INTEGER)")
row("ltrim rtrim", "text", "{name}({0}, ' ')")
row("ltrim rtrim", "text text", "{name}({0}, {1})")
row("btrim", "text", "trim({0}, ' ')")
row("btrim", "text text", "trim({0}, {1})")
row("left right", "text int4", unless("{1} < -2e9", "{name}({0}, {1})"), fallible=True)
row("md5", "text|bytea", "md5({0})")
row("sha256", "bytea", "unhex(sha256({0}))")
row("bit_length", "text", "CAST(strlen({0}) * 8 AS INTEGER)")
row("to_hex", "int4", "lower(hex({0} & 4294967295))")
row("to_hex", "int8", "lower(hex({0}))")
row("chr", "int4", unless("{0} NOT BETWEEN 1 AND 127", "chr({0})"), fallible=True)
# DuckDB would keep a letter and its accents together.
row(
    "reverse",
    "text",
    "CASE WHEN regexp_matches({0}, '[^ -~]') "
    "THEN list_aggr(list_reverse(string_split({0}, '')), 'string_agg', '') ELSE reverse({0}) END",
)
row("ascii", "text", "ascii({0})")
row("translate", "text text text", "translate({0}, {1}, {2})")
row(
    "repeat",
    "text int4",
    unless(f"strlen({{0}}) * {{1}} > {_LONGEST}", "repeat({0}, {1})"),
    fallible=True,
)
row("lpad rpad", "text int4", unless(f"{{1}} > {_LONGEST}", "{name}({0}, {1}, ' ')"), fallible=True)
row(
    "lpad rpad",
    "text int4 text",
    unless(f"{{1}} > {_LONGEST}", "{name}({0}, {1}, {2})"),
    fallible=True,
)


@rule("substr substring", "text int4")
@rule("substr substring", "text int4 int4")
def _substring(call: Call, text: Value, start: Value, count: Value | None = None) -> Value | str:
    positive = start.constant is not None and start.constant > 0
    first = start.sql if positive else "CASE WHEN {1} < 1 THEN 1 ELSE {1} END"
    if count is None:
        return let(lambda *o: f"substring({{0}}, {first})".format(*o), text.sql, start.sql)
    if positive and count.constant is not None and count.constant >= 0:
        return f"substring({text.sql}, {start.sql}, {count.sql})"
    length = "CASE WHEN {1} < 1 THEN greatest(CAST({2} AS BIGINT) + {1} - 1, 0 * {2}) ELSE {2} END"
    template = unless("{2} < 0", f"substring({{0}}, {first}, {length})")
    return Value(let(template.format, text.sql, start.sql, count.sql), call.type, fallible=True)


@rule("encode", "bytea text")
def _encode(call: Call, data: Value, _: Value) -> str:
    if call.constant(1, "hex") != "hex":
        raise Unpushable("encode other than to hex")
    return f"lower(hex({data.sql}))"


@rule("num_nulls num_nonnulls", "any")
def _count_nulls(call: Call, *values: Value) -> str:
    test = "IS NULL" if call.name == "num_nulls" else "IS NOT NULL"
    return f"({' + '.join(cast(f'{value.sql} {test}', 'INTEGER') for value in values)})"


@rule("strpos position", "text text")
def _position(call: Call, text: Value, part: Value) -> str:
    searching(call)
    return cast(f"strpos({text.sql}, {part.sql})", "INTEGER")


@rule("starts_with ^@", "text text")
def _starts_with(call: Call, text: Value, start: Value) -> str:
    searching(call)
    return f"starts_with({text.sql}, {start.sql})"


def replacing_all(call: Call, replace: Callable[..., str], text: str, new: str, *rest: str) -> str:
    """`replace(text, new, *rest)`, unless it may add more than DuckDB should build."""
    call.context.fallible = True

    def body(text: str, new: str, *rest: str) -> str:
        kept = replace(text, "''", *rest)
        most = f"strlen({text}) * strlen({new})"
        added = f"(strlen({text}) - strlen({kept})) * strlen({new})"
        trouble = f"CASE WHEN {most} > {_LONGEST} THEN {added} > {_LONGEST} END"
        return unless(trouble, replace(text, new, *rest))

    return let(body, text, new, *rest)


@rule("replace", "text text text")
def _replace(call: Call, text: Value, old: Value, new: Value) -> str:
    searching(call)
    replace = "replace({0}, {2}, {1})".format
    if new.constant is not None and len(new.constant) <= len(old.constant or " "):
        return replace(text.sql, new.sql, old.sql)
    return replacing_all(call, replace, text.sql, new.sql, old.sql)


@rule("split_part", "text text int4", derived=True)
def _split_part(call: Call, text: Value, separator: Value, position: Value) -> str:
    searching(call)
    if not call.constant(1) or not call.constant(2):
        raise Unpushable("split_part with an empty separator or position 0")
    template = "coalesce(string_split({0}, {1})[{2}], left({0}, 0))"
    return let(template.format, text.sql, separator.sql, position.sql)


@rule("varchar", "varchar int4 bool")
@rule("bpchar", "bpchar int4 bool")
def _to_length(call: Call, text: Value, *_: Value) -> Value:
    length, explicit = call.constant(1) - 4, call.constant(2)
    if length < 0 or not explicit:
        raise Unpushable("assignment to a type of limited length")
    if call.type == oids.BPCHAR:
        return Value(f"rpad({text.sql}, {length}, ' ')", call.type, width=length)
    return Value(f"left({text.sql}, {length})", call.type)
