"""How a file spells its numbers and dates, and SQL that respells them as Postgres reads them."""

from collections.abc import Callable, Sequence
from enum import IntFlag, auto
from functools import reduce
from operator import or_
from typing import NamedTuple

from pglake import grammar
from pglake.file_formats import Options
from pglake_sidecar.duck.relation_sql import literal
from pglake_sidecar.files import accounting
from pglake_sidecar.files.workspace import Workspace

#: SQL that ends the query for the reason given, a key of `problems.REASONS`.
Fail = Callable[[str], str]

SAMPLED_ROWS = 2048
#: Among the bits of the first column: the source has fewer rows than a sample.
IS_SHORT = 1 << 30


class Spelling(NamedTuple):
    #: Empty if nothing in the file tells.
    decimal: str = "."
    #: Then these, before three digits, may separate either decimals or thousands.
    doubtful: str = ""
    #: "dmy", "mdy", "ymd", or empty.
    date_order: str = ""
    #: Years of two digits could stand at either end, so only the user can tell.
    order_is_stated: bool = False
    #: Pairs of a column's SQL and the symbol of its currency.
    currencies: tuple[tuple[str, str], ...] = ()
    #: The bits of `accounting` for the ways in which its columns of fractions are negative.
    signs: int = 0

    @property
    def has_point(self) -> bool:
        """Whether a point always marks decimals."""
        return self.decimal != "," and "." not in self.doubtful


class Sign(IntFlag):
    POINT = auto()
    COMMA = auto()
    EITHER_SEPARATOR = auto()
    DAY_FIRST = auto()
    MONTH_FIRST = auto()
    EITHER_ORDER = auto()
    NEITHER = auto()


def matches(value: str, pattern: str) -> str:
    return f"regexp_full_match({value}, {literal(pattern)})"


def trimmed(value: str) -> str:
    """And with a hyphen for the typographic minus."""
    return f"replace(trim({value}, ' \t\u00a0'), '\u2212', '-')"


_SIGNS = (
    (grammar.UNSEPARATED_NUMBER, Sign(0)),
    (grammar.doubtful_number(".,"), Sign.EITHER_SEPARATOR),
    (grammar.written_number("."), Sign.POINT),
    (grammar.written_number(","), Sign.COMMA),
    (rf"{grammar.DAY_FIRST}\b.*", Sign.DAY_FIRST),
    (rf"{grammar.MONTH_FIRST}\b.*", Sign.MONTH_FIRST),
    (rf"{grammar.EITHER_FIRST}\b.*", Sign.EITHER_ORDER),
    (f"({grammar.ANY_DATE}).*", Sign(0)),
)


def fold_texts(
    source: str, values: Sequence[str], code: Callable[[str], str], space: Workspace
) -> list[int]:
    """For each column, all the bits that `code` and `accounting` give to any of its values.

    The columns are stacked, since DuckDB takes long to prepare each copy of such an expression.
    """
    if not values:
        return []
    stacked = (
        f"SELECT unnest([{', '.join(values)}]) AS value, unnest(range({len(values)})) AS place"
    )
    filled = f"({stacked} FROM {source}) WHERE value IS NOT NULL OR place = 0"
    texts = f"SELECT place, {trimmed('value')} AS text FROM {filled}"
    bare = accounting.with_minus(accounting.without_symbol("text"))
    numbers = f"""SELECT *, if(is_marked, {bare}, text) AS bare
        FROM (SELECT *, {matches("text", accounting.MARKED)} AS is_marked FROM ({texts}))"""
    marks = f"if(is_marked, {accounting.marks('text')}, {accounting.HAS_UNMARKED})"
    bits = f"CASE WHEN text <> '' THEN {marks} | ({code('bare')}) ELSE 0 END"
    folded = f"bit_or({bits}) | if(place = 0 AND count(*) < {SAMPLED_ROWS}, {IS_SHORT}, 0)"
    rows = space.fetch(f"SELECT place, {folded} AS bits FROM ({numbers}) GROUP BY place")
    found = {row["place"]: row["bits"] for row in rows}
    return [found.get(place, 0) for place in range(len(values))]


def _sign_code(text: str) -> str:
    arms = (f"WHEN {matches(text, form)} THEN {int(sign)}" for form, sign in _SIGNS)
    return f"CASE {' '.join(arms)} ELSE {int(Sign.NEITHER)} END"


def _sign(bits: int) -> Sign:
    return Sign(bits & accounting.OTHER_BITS) if accounting.may_be_numbers(bits) else Sign.NEITHER


def _signs_of_fractions(columns: list[int]) -> int:
    fractions = (bits for bits in columns if bits & (Sign.POINT | Sign.COMMA))
    numbers = (bits for bits in fractions if Sign.NEITHER not in _sign(bits))
    return reduce(or_, numbers, 0) & accounting.HAS_SIGN


def survey(
    source: str, values: Sequence[str], options: Options, doubtful: str, space: Workspace
) -> Spelling:
    """What the columns of numbers and dates among these show: at their start, or else anywhere."""
    sampled = fold_texts(f"(FROM {source} LIMIT {SAMPLED_ROWS})", values, _sign_code, space)
    signs, symbols = list(map(_sign, sampled)), map(accounting.symbols_in, sampled)
    currencies = tuple(pair for pair in zip(values, symbols, strict=True) if len(pair[1]) == 1)
    seen = reduce(or_, (sign for sign in signs if Sign.NEITHER not in sign), Sign(0))
    decimal, order = options.get("decimal_separator"), options.get("date_order")
    open_questions = Sign(0)
    if not decimal and not seen & (Sign.POINT | Sign.COMMA) and "." in doubtful:
        open_questions |= Sign.EITHER_SEPARATOR
    if not order and not seen & (Sign.DAY_FIRST | Sign.MONTH_FIRST):
        open_questions |= Sign.EITHER_ORDER
    if seen & open_questions:
        rest = [
            value for value, sign in zip(values, signs, strict=True) if Sign.NEITHER not in sign
        ]
        seen = reduce(or_, map(_sign, fold_texts(source, rest, _sign_code, space)), seen)
    decimal = decimal or ("." if Sign.POINT in seen else "," if Sign.COMMA in seen else "")
    orders: dict[Sign, str] = {Sign.DAY_FIRST: "dmy", Sign.MONTH_FIRST: "mdy"}
    found = orders.get(seen & (Sign.DAY_FIRST | Sign.MONTH_FIRST), "")
    doubtful, negatives = "" if decimal else doubtful, _signs_of_fractions(sampled)
    return Spelling(decimal, doubtful, order or found, bool(order), currencies, negatives)


def number(value: str, spelling: Spelling, fail: Fail) -> str:
    """With a decimal point and no grouping. What is no number stays as it is."""

    def read(decimal: str) -> str:
        groups = literal(f"[{grammar.SPACES}{grammar.group_mark(decimal)}]")
        plain = f"replace(regexp_replace({value}, {groups}, '', 'g'), ',', '.')"
        return f"WHEN {matches(value, grammar.written_number(decimal))} THEN {plain}"

    if spelling.decimal:
        other = grammar.written_number(grammar.group_mark(spelling.decimal))
        arms = [read(spelling.decimal), f"WHEN {matches(value, other)} THEN {fail('separators')}"]
    else:
        doubt = matches(value, grammar.doubtful_number(spelling.doubtful))
        arms = [f"WHEN {doubt} THEN {fail('separator')}", read("."), read(",")]
    return f"CASE {' '.join(arms)} ELSE {value} END"


def _parsed(value: str, *formats: str) -> str:
    return f"try_strptime({value}, [{', '.join(map(literal, formats))}])"


def time_of_day(value: str) -> str:
    """On the 24-hour clock."""
    parsed = _parsed(f"replace(upper({value}), ' ', '')", "%I:%M%p", "%I:%M:%S%p")
    return f"coalesce(strftime({parsed}, '%H:%M:%S'), {value})"


def _day(text: str, spelling: Spelling, fail: Fail) -> str:
    parts, order = f"regexp_replace({text}, '[-/., ]+', ' ', 'g')", spelling.date_order
    day_first, month_first = _parsed(parts, "%d %m %Y"), _parsed(parts, "%m %d %Y")
    # Dates with dots have the day first wherever they are in use.
    unknown = f"""CASE WHEN contains({text}, '.') OR {day_first} = {month_first} THEN {day_first}
                  ELSE {fail("date_order")} END"""
    year_last = {"dmy": day_first, "mdy": month_first}.get(order, unknown)
    short = short_with_month = fail("short_year")
    if spelling.order_is_stated:
        short = _parsed(parts, " ".join(f"%{letter}" for letter in order))
        short_with_month = _parsed(parts, "%y %b %d" if order == "ymd" else "%d %b %y")
    with_month = _parsed(parts, "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
    return f"""CASE WHEN {matches(text, grammar.YEAR_FIRST)} THEN {_parsed(parts, "%Y %m %d")}
        WHEN {matches(text, grammar.YEAR_LAST)} THEN {year_last}
        WHEN {matches(text, grammar.SHORT_YEAR)} THEN {short}
        WHEN {matches(text, grammar.WITH_MONTH)} THEN {with_month}
        WHEN {matches(text, grammar.SHORT_WITH_MONTH)} THEN {short_with_month}
        ELSE {_parsed(text, "%Y%m%d")} END"""


def moment(value: str, spelling: Spelling, fail: Fail) -> str:
    """A date, with or without a time, in ISO's order. Postgres would guess at any other."""
    pattern = literal(rf"^({grammar.ANY_DATE})(?:(?:,? +|T)(.*))?$")
    day, time = (f"regexp_extract({value}, {pattern}, {group})" for group in (1, 2))
    respelled = f"rtrim(strftime({_day(day, spelling, fail)}, '%Y-%m-%d ') || {time_of_day(time)})"
    plain = matches(value, grammar.ISO_MOMENT)
    return f"CASE WHEN {plain} THEN {value} ELSE coalesce({respelled}, {fail('syntax')}) END"
