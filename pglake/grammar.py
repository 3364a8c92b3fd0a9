"""The spellings of numbers and dates, as regular expressions that Python and RE2 read alike.

Each reader takes its own selection. They are all built from the same parts.
"""

# The parts.

INTEGER = r"[-+]?\d+"
EXPONENT = r"([eE][-+]?\d+)?"
#: What groups digits, besides a point or a comma.
SPACES = " '\u2019\u00a0\u202f"
_POSITIVE = r"[1-9]\d*"
_FIRST_GROUP = r"[1-9]\d{0,2}"
_MONTH_AND_DAY = r"-\d\d-\d\d"
_FOUR_DIGIT_DATE = rf"[1-9]\d{{3}}{_MONTH_AND_DAY}"
_OFFSET_HOURS = r"[-+](0\d|1[0-5])"
_MICROSECONDS = r"\.\d{1,6}"
_ZONE = r" ?(Z|UTC|[-+]\d\d(:?\d\d)?)"
_INFINITY = "Infinity"
_NOT_FINITE = "NaN|nan|-?(Infinity|[Ii]nf)"


def group_mark(decimal: str) -> str:
    return "," if decimal == "." else "."


def _grouped(marks: str, repeat: str = "+") -> str:
    return rf"{_FIRST_GROUP}([{marks}]\d{{3}}){repeat}"


# What people write in files.

_SEPARATOR = "[-/.]"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
_SMALL, _NO_MONTH, _YEAR = r"\d\d?", r"(1[3-9]|[23]\d)", r"\d{4}"
YEAR_FIRST = _SEPARATOR.join((_YEAR, _SMALL, _SMALL))
YEAR_LAST = _SEPARATOR.join((_SMALL, _SMALL, _YEAR))
DAY_FIRST = _SEPARATOR.join((_NO_MONTH, _SMALL, _YEAR))
MONTH_FIRST = _SEPARATOR.join((_SMALL, _NO_MONTH, _YEAR))
#: Dates with dots have the day first wherever they are in use.
EITHER_FIRST = "[-/]".join((_SMALL, _SMALL, _YEAR))
SHORT_YEAR = _SEPARATOR.join((_SMALL, _SMALL, r"\d\d"))
WITH_MONTH = rf"(?:{_SMALL}\.?[- /]{_MONTH}[- /]|{_MONTH} {_SMALL},? ){_YEAR}"
SHORT_WITH_MONTH = rf"{_SMALL}[- /]{_MONTH}[- /]\d\d"
ANY_DATE = "|".join((YEAR_FIRST, YEAR_LAST, WITH_MONTH, SHORT_YEAR, SHORT_WITH_MONTH, r"\d{8}"))
#: Tells nothing of a file's separators.
UNSEPARATED_NUMBER = rf"[-+]?[\d{SPACES}]*{EXPONENT}|{_NOT_FINITE}"


def written_number(decimal: str) -> str:
    whole = rf"(\d*|{_grouped(group_mark(decimal) + SPACES)})"
    return rf"[-+]?{whole}([{decimal}]\d*)?{EXPONENT}"


def doubtful_number(separators: str) -> str:
    """Its one separator may mark either decimals or thousands."""
    return f"[-+]?{_grouped(separators, '')}"


# What is surely a number or a time, and not a code, a telephone number or an address.

SURE_INTEGER = f"-?{_POSITIVE}"
#: A double holds it too.
SURE_SHORT_INTEGER = r"0|-?[1-9]\d{0,14}"
SURE_TIME = rf"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d({_MICROSECONDS}0*)?)?( ?[AaPp][Mm])?"


def sure_grouped_integer(marks: str) -> str:
    """With one of these between its thousands, or a kind of space. A double holds it too."""
    # Four groups with points are an address. Plain spaces also group the digits of codes, which
    # mostly start with three.
    long = _grouped(marks.replace(".", "") + SPACES.strip(" "), "{1,4}")
    return rf"-?({long}|{_grouped(marks or SPACES[1:], '{1,2}')}|[1-9]\d? \d{{3}})"


def sure_short_fraction(decimal: str) -> str:
    return rf"-?(0|[1-9]\d{{0,7}})[{decimal}]\d{{1,7}}"


def sure_fraction(decimal: str) -> str:
    whole = f"(0|{_POSITIVE}|{_grouped(group_mark(decimal) + SPACES)})"
    return rf"-?({whole}?[{decimal}]\d+{EXPONENT}|\d[eE][-+]\d+)|{_NOT_FINITE}"


def sure_moments(*, with_short_years: bool) -> tuple[str, str, str]:
    """A date, a timestamp, and one with a zone."""
    date = f"({'|'.join([YEAR_FIRST, YEAR_LAST, WITH_MONTH] + [SHORT_YEAR] * with_short_years)})"
    return date, f"{date}(,? |T){SURE_TIME}", f"{date}[ T]{SURE_TIME}{_ZONE}"


# What Postgres reads as it stands, under any setting.

PLAIN_INTEGER = r"-?\d+"
PLAIN_DATE = _YEAR + _MONTH_AND_DAY
PLAIN_TIMESTAMP = rf"{PLAIN_DATE}[ T][\d:]+({_MICROSECONDS})?(Z|[-+][\d:]+)?"
#: In ISO's order and without AM or PM, or infinite.
ISO_MOMENT = rf"\d{{4,}}{_MONTH_AND_DAY}([ T][^mM]*)?|(?i:[-+]?{_INFINITY})"
#: A finite numeric as Postgres prints it.
PRINTED_NUMERIC = rf"-?(0|{_POSITIVE})(\.\d+)?"


def plain_fraction(scale: int | None) -> str:
    return rf"{PLAIN_INTEGER}(\.\d{{1,{scale or ''}}})?"


# What DuckDB's casts read as Postgres does.

NUMBER = rf"[-+]?(\d+\.?\d*|\.\d+){EXPONENT}"
_FLOAT = f"{NUMBER}|(?i:nan|[-+]?inf(inity)?)"
_TIME = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
#: DuckDB would take the year 0000 for 1 BC.
_NONZERO_YEAR = r"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_MOMENT = f"{_NONZERO_YEAR}{_MONTH_AND_DAY}([ T]{_TIME}({_ZONE}| )?)?( BC)?"
#: By kind.
FOR_DUCKDB = {
    "int": INTEGER,
    "long": INTEGER,
    "decimal": NUMBER,
    "float": _FLOAT,
    "double": _FLOAT,
    "time": _TIME,
    "uuid": r"(?i:[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8})",
    "date": _MOMENT,
    "timestamp": _MOMENT,
    "timestamptz": _MOMENT,
}

# The same in queries, where nothing is respelled first and no scale may change.

CAST_DECIMAL = r"-?\d{1,38}(\.\d{1,38})?"
CAST_DATE = _FOUR_DIGIT_DATE
CAST_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d"
_CAST_CLOCK = f"[ T]{CAST_TIME}({_MICROSECONDS})?"
CAST_TIMESTAMP = f"{CAST_DATE}({_CAST_CLOCK})?"
CAST_ZONED = rf"{CAST_DATE}{_CAST_CLOCK}(Z|{_OFFSET_HOURS}(:?[0-5]\d)?)"

# What Arrow's casts read as Postgres does.

_TIMESTAMP = rf"{_FOUR_DIGIT_DATE}[ T]\d\d:\d\d:\d\d({_MICROSECONDS})?"
#: By kind. The lengths keep a value within its type's range.
FOR_ARROW = {
    "float": r"-?\d{1,15}(\.\d{1,20})?",
    "double": r"-?\d{1,30}(\.\d{1,30})?([eE][-+]?\d\d?)?",
    "numeric_text": r"(0|-?[1-9]\d{0,99})(\.\d{1,99})?|-0\.0{0,49}[1-9]\d{0,49}",
    "timestamp": _TIMESTAMP,
    "timestamptz": rf"{_TIMESTAMP}(Z|{_OFFSET_HOURS}(:[0-5]\d)?)",
}


def decimal_for_arrow(whole_digits: int, scale: int) -> str:
    return rf"-?0?\d{{0,{whole_digits}}}(\.\d{{0,{scale}}})?"
