"""The parts of Postgres's tests in which Iceberg tables are meant to differ."""

import re

#: Why, and what the output of either side then has.
PARTS = {
    "Iceberg tables have no pages, and no system columns for transactions": (
        r"\b(ctid|[xc]min|[xc]max|relpages|relallvisible|pg_relation_size)\b"
    ),
    "Iceberg tables have no TOAST tables": r"pg_toast_TABLE",
    "Postgres records a table's dependency on any access method but heap": r"\|access method ",
    "both sides share the cluster's tablespaces": r"CREATE TABLESPACE regress_tblspace LOCATION",
    "each session has its own temporary schema": r"SCHEMA CONCURRENTLY pg_temp_\d",
}
#: Why, and the only lines that then differ.
LINES = {
    "rows are scanned in another order, so another one fails first": r"DETAIL:  Failing row",
    "a buffered table has an option": r"Options: flush_interval",
    "without a TOAST table, there may be no index left": r"NOTICE:  table .* has no indexes that",
    "a concurrent build evaluates an index expression twice": r'NOTICE:  index "concur_reindex_ddl',
    "an update has no heap-only form, and so evaluates index expressions": (
        r"s\d: NOTICE:  (blurt_and_lock|acquiring advisory lock)"
    ),
}


def _differ_in_ties(*texts):
    """For a query that sorts by its first column alone."""
    keys = [re.findall(r"(?m)^[^|\n]*", text) for text in texts]
    rows = [sorted(text.splitlines()) for text in texts]
    return (
        re.search(r"ORDER BY (\w+);\n\1\|", texts[0]) and keys[0] == keys[1] and rows[0] == rows[1]
    )


def reason(heaps, ours):
    if _differ_in_ties(heaps, ours):
        return "rows with the same sort key come in any order"
    for why, pattern in LINES.items():
        if len({re.sub(f"(?m)^{pattern}.*\n", "", text) for text in (heaps, ours)}) == 1:
            return why
    return next((why for why, pattern in PARTS.items() if re.search(pattern, heaps + ours)), None)
