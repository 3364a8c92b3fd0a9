"""Numbers as accountants write them: with a currency's symbol, and negative as (1.50) or 1.50-."""

from pglake.grammar import SPACES
from pglake_sidecar.duck.relation_sql import literal

_SYMBOLS = "$€£¥₹₩₽"
_DIGITS = rf"[\d.,]([\d.,{SPACES}]*\d)?"
_GAP = "[ \u00a0\u202f]?"
#: Matches all that has a symbol or such a sign. What is left without them may still be no number.
MARKED = "|".join(
    (
        rf"[-+(]?[{_SYMBOLS}]{_GAP}[-(]?{_DIGITS}[-)]?",
        rf"[-+(]?{_DIGITS}{_GAP}[{_SYMBOLS}]\)?",
        rf"\({_DIGITS}\)",
        rf"{_DIGITS}-",
    )
)

# Bits that describe a column, above those of its other descriptions.
HAS_UNMARKED, HAS_SIGN, _FIRST_SYMBOL = 1 << 16, 1 << 17, 18
OTHER_BITS = HAS_UNMARKED - 1


def without_symbol(text: str, symbols: str = _SYMBOLS) -> str:
    pattern = rf"^([-+(]?)[{symbols}]{_GAP}|^([^{_SYMBOLS}]*\d){_GAP}[{symbols}](\)?)$"
    return rf"regexp_replace({text}, {literal(pattern)}, '\1\2\3')"


def with_minus(text: str) -> str:
    return rf"regexp_replace({text}, '^\(([\d.,].*)\)$|^([\d.,].*)-$', '-\1\2')"


def marks(text: str) -> str:
    """The bits of a value that matches `MARKED`."""
    place = f"instr('{_SYMBOLS}', nullif(regexp_extract({text}, '[{_SYMBOLS}]'), ''))"
    return f"coalesce(1 << ({_FIRST_SYMBOL} + {place} - 1), {HAS_SIGN})"


def symbols_in(bits: int) -> str:
    return "".join(s for at, s in enumerate(_SYMBOLS, _FIRST_SYMBOL) if bits >> at & 1)


def may_be_numbers(bits: int) -> bool:
    """Not with two currencies, nor with only values such as the point (1,5)."""
    count = len(symbols_in(bits))
    return count == 1 or not (count or (bits & HAS_SIGN and not bits & HAS_UNMARKED))
