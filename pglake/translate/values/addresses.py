"""inet and cidr are text. Postgres has one spelling for each value; other writers may not."""

from pglake.translate.tree import oids
from pglake.translate.values.context import Context
from pglake.translate.values.derived import derivation_of, derive
from pglake.translate.values.sql import checked, unless
from pglake.translate.values.value import Value

_OCTET = "(1[0-9][0-9]|2[0-4][0-9]|25[0-5]|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_GROUP = "(0|[1-9a-f][0-9a-f]{0,3})"
_SHORTENED = (f"{_GROUP}(:{_GROUP}){{{n}}}::({_GROUP}(:{_GROUP}){{0,{4 - n}}})?" for n in range(5))
_IPV6 = "|".join(
    [f"{_GROUP}(:{_GROUP}){{5}}(::|:{_GROUP}:{_GROUP})", *_SHORTENED, "::1?", f"::ffff:{_IPV4}"]
)
#: Postgres might leave these out.
_ZEROS = "(^|:)0:(0|:)|::0"
#: For each version. Only cidr shows a mask that covers the whole address.
_MASKS = {
    oids.INET: ("(/([12]?[0-9]|3[01]))?", "(/(1[01][0-9]|12[0-7]|[1-9]?[0-9]))?"),
    oids.CIDR: ("/([12]?[0-9]|3[0-2])", "/(1[01][0-9]|12[0-8]|[1-9]?[0-9])"),
}


def printed(context: Context, value: Value) -> str:
    """The text, but an error unless it is surely what Postgres would print."""
    if not value.varies:
        return value.sql
    context.fallible = True
    four, six = _MASKS[value.type]

    def trouble(text: str) -> str:
        as_six = f"NOT regexp_full_match({text}, '({_IPV6}){six}')"
        as_six += f" OR regexp_matches({text}, '{_ZEROS}')"
        as_four = f"NOT regexp_full_match({text}, '{_IPV4}{four}')"
        return f"CASE WHEN contains({text}, ':') THEN {as_six} ELSE {as_four} END"

    if not derivation_of(value):
        return checked(value.sql, trouble)
    return unless(derive(value, lambda v: Value(trouble(v.sql), oids.BOOL)).sql, value.sql)
