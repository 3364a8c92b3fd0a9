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
HAS_UNMARKED, _HAS_BRACKETS, _HAS_FINAL_MINUS, _FIRST_SYMBOL = 1 << 16, 1 << 17, 1 << 18, 19
HAS_SIGN, OTHER_BITS = _HAS_BRACKETS | _HAS_FINAL_MINUS, HAS_UNMARKED - 1
_NEGATIVE = {_HAS_BRACKETS: r"^\(([\d.,].*)\)$", _HAS_FINAL_MINUS: r"^([\d.,].*)-$"}


def without_symbol(text: str, symbols: str = _SYMBOLS) -> str:
    pattern = rf"^([-+(]?)[{symbols}]{_GAP}|^([^{_SYMBOLS}]*\d){_GAP}[{symbols}](\)?)$"
    return rf"regexp_replace({text}, {literal(pattern)}, '\1\2\3')"


def with_minus(text: str, signs: int = HAS_SIGN) -> str:
    forms = [form for bit, form in _NEGATIVE.items() if bit & signs]
    groups = "".join(rf"\{number + 1}" for number in range(len(forms)))
    return f"regexp_replace({text}, '{'|'.join(forms)}', '-{groups}')" if forms else text


def marks(text: str) -> str:
    """The bits of a value that matches `MARKED`."""
    place = f"instr('{_SYMBOLS}', nullif(regexp_extract({text}, '[{_SYMBOLS}]'), ''))"
    sign = f"if({text} LIKE '(%', {_HAS_BRACKETS}, {_HAS_FINAL_MINUS})"
    return f"coalesce(1 << ({_FIRST_SYMBOL} + {place} - 1), {sign})"


def symbols_in(bits: int) -> str:
    return "".join(s for at, s in enumerate(_SYMBOLS, _FIRST_SYMBOL) if bits >> at & 1)


def may_be_numbers(bits: int) -> bool:
    """Not with two currencies, nor with only values such as the point (1,5)."""
    count = len(symbols_in(bits))
    return count == 1 or not (count or (bits & HAS_SIGN and not bits & HAS_UNMARKED))
