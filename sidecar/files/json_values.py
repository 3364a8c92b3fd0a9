"""JSON for DuckDB, which would round its fractions to doubles: they go as marked strings."""

#: A code point that Unicode keeps out of interchange.
_MARK = "\ufdd0"
_TOKEN = r'("(?:[^"\\]|\\.)*")|(-?\d+[.eE][-+\d.eE]*)'


def protected(document: str) -> str:
    """A string leaves an empty pair of brackets, which no valid JSON has of its own."""
    bracketed = rf"regexp_replace({document}, '{_TOKEN}', '\1' || chr(1) || '\2' || chr(2), 'g')"
    numbers = f"replace({bracketed}, chr(1) || chr(2), '')"
    return f"""replace(replace({numbers}, chr(1), '"{_MARK}'), chr(2), '{_MARK}"')"""


def restored(value: str) -> str:
    """The JSON text of a value."""
    return f"""replace(replace(({value})::VARCHAR, '"{_MARK}', ''), '{_MARK}"', '')"""


def plain(value: str) -> str:
    """A string without its quotes, and anything else as its JSON text."""
    text = f"trim(({value}) ->> '$', '{_MARK}')"
    return f"CASE WHEN json_type({value}) = 'VARCHAR' THEN {text} ELSE {restored(value)} END"
