"""The parts of Postgres's tests in which Iceberg tables are meant to differ."""

import re

#: Why, and what the output of either side then has.
PARTS = {
    "Iceberg tables have no pages, and no system columns for transactions": (
        r"\b(ctid|[xc]min|[xc]max|relpages|relallvisible|pg_relation_size)\b"
    ),
}
#: Why, and the only lines that then differ.
LINES = {
    "rows are scanned in another order, so another one fails first": r"DETAIL:  Failing row",
    "a buffered table has an option": r"Options: flush_interval",
    "an update has no heap-only form, and so evaluates index expressions": (
        r"s\d: NOTICE:  (blurt_and_lock|acquiring advisory lock)"
    ),
}


def reason(heaps, ours):
    for why, pattern in LINES.items():
        if len({re.sub(f"(?m)^{pattern}.*\n", "", text) for text in (heaps, ours)}) == 1:
            return why
    return next((why for why, pattern in PARTS.items() if re.search(pattern, heaps + ours)), None)
