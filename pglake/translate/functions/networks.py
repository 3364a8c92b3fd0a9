"""Functions and operators of inet and cidr, worked out from their text."""

from ipaddress import IPv4Interface, IPv6Interface

from pglake.translate.functions.rules import Call, rule
from pglake.translate.tree import oids
from pglake.translate.tree.environment import Unpushable
from pglake.translate.values.addresses import printed
from pglake.translate.values.comparisons import compare
from pglake.translate.values.sql import checked, let, quote
from pglake.translate.values.value import Form, Value

_ADDRESS = "split_part({0}, '/', 1)"
_WIDTH = "CASE WHEN contains({0}, ':') THEN 128 WHEN {0} IS NOT NULL THEN 32 END"
_MASK = f"CASE WHEN contains({{0}}, '/') THEN split_part({{0}}, '/', 2)::INTEGER ELSE {_WIDTH} END"
_REVERSED = {"<<": ">>", "<<=": ">>=", ">>": "<<", ">>=": "<<=", "&&": "&&"}
#: How the length of a row's mask compares with the constant's.
_MASK_TESTS = {"<<": ">", "<<=": ">=", ">>": "<", ">>=": "<="}

_PARTS = {
    "host": _ADDRESS,
    "masklen": _MASK,
    "family": f"({_WIDTH} // 48 + 4)",
    "text": f"({_ADDRESS} || '/' || {_MASK})",
}


@rule(" ".join(_PARTS), "inet")
def _part(call: Call, value: Value) -> str:
    return let(_PARTS[call.name].format, printed(call.context, value))


@rule("= <>", "inet inet")
def _equality(call: Call, left: Value, right: Value) -> str:
    return compare(call.context, call.name, left, right, call.collation)


@rule("inet", "cidr")
def _to_inet(call: Call, value: Value) -> Value:
    template = f"CASE WHEN {_MASK} = {_WIDTH} THEN {_ADDRESS} ELSE {{0}} END"
    return Value(let(template.format, printed(call.context, value)), oids.INET, Form.TEXT)


def _hexadecimal(text: str) -> str:
    """The 32 digits of an IPv6 address. Postgres reads one that ends like an IPv4 address."""

    def digits(side: int, address: str) -> str:
        groups = f"string_split(split_part({address}, '::', {side}), ':')"
        return f"list_aggr(list_transform({groups}, lambda g: lpad(g, 4, '0')), 'string_agg', '')"

    def body(address: str) -> str:
        filled = "{0} || lpad({1}, (32 - strlen({0}))::INTEGER, '0')"
        template = f"CASE WHEN strlen({{0}}) = 32 THEN {{0}} ELSE {filled} END"
        return let(template.format, digits(1, address), digits(2, address))

    return let(body, checked(_ADDRESS.format(text), lambda a: f"contains({a}, '.')"))


def _number(text: str, version: int) -> str:
    if version == 4:
        octets = " + ".join(f"{{0}}[{n + 1}]::BIGINT * {256 ** (3 - n)}" for n in range(4))
        return let(f"({octets})".format, f"string_split({_ADDRESS.format(text)}, '.')")
    high, low = (f"('0x' || {end}({{0}}, 16))::UBIGINT::UHUGEINT" for end in ("left", "right"))
    halves = f"({high} << 64::UHUGEINT) + {low}"
    return let(f"({halves})".format, _hexadecimal(text))


def _overlaps(text: str, network: IPv4Interface | IPv6Interface) -> str:
    """Whether a row of the network's family agrees with it as far as both masks go."""
    kind = "BIGINT" if network.version == 4 else "UHUGEINT"
    common = f"least({_MASK.format(text)}, {network.network.prefixlen})"
    differences = f"xor({_number(text, network.version)}, '{int(network.ip)}'::{kind})"
    return f"({common} = 0 OR {differences} >> ({network.max_prefixlen} - {common})::{kind} = 0)"


def _begins_alike(text: str, network: IPv4Interface | IPv6Interface) -> tuple[str, bool]:
    """Whether the text starts as that of an address inside it does, and whether that decides."""
    length = network.network.prefixlen
    if network.version == 4:
        first, last = network.network[0].packed, network.network[-1].packed
        choices = [range(low, high + 1) for low, high in zip(first, last, strict=True)]
        octets = [f"({'|'.join(map(str, each))})" for each in choices[: -(length // -8)]]
        pattern = "^" + r"\.".join(octets) + "([./]|$)" * bool(octets)
        return f"regexp_matches({text}, '{pattern}')", True
    groups = [group.lstrip("0") for group in network.ip.exploded.split(":")[: min(length // 16, 5)]]
    known = groups[: groups.index("")] if "" in groups else groups
    start = "".join(f"{group}:" for group in known)
    return f"starts_with({text}, {quote(start)})", length == 16 * len(known)


@rule(" ".join(_REVERSED), "inet inet")
def _containment(call: Call, left: Value, right: Value) -> str:
    name, value, constant = (
        (call.name, left, right) if left.varies else (_REVERSED[call.name], right, left)
    )
    if (network := constant.constant) is None:
        raise Unpushable(f"operator {call.name} between networks of which neither is a constant")
    call.context.fallible |= network.version == 6

    def body(text: str) -> str:
        fits, suffices = _begins_alike(text, network) if name in ("<<", "<<=") else ("true", False)
        fits += f" AND contains({text}, ':') = {network.version == 6}"
        if name in _MASK_TESTS:
            fits += f" AND {_MASK.format(text)} {_MASK_TESTS[name]} {network.network.prefixlen}"
        overlaps = "true" if suffices else _overlaps(text, network)
        return f"CASE WHEN {fits} THEN {overlaps} WHEN {text} IS NOT NULL THEN false END"

    return let(body, printed(call.context, value))
