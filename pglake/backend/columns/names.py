"""Lists of columns in the value of an option."""

import re

from pglake.errors import invalid


def column_names(listed: str) -> list[str]:
    """As SQL reads them: in lower case, unless they have quotes."""
    name = r'"(?:[^"]|"")+"|[^\s,"]+'
    names = [
        each[1:-1].replace('""', '"') if each.startswith('"') else each.lower()
        for each in re.findall(name, listed)
    ]
    is_list = re.fullmatch(rf" *(?:{name})(?: *, *(?:{name}))* *", listed)
    if not is_list or len(set(names)) < len(names):
        raise invalid(f'"{listed}" is not a list of different columns')
    return names
