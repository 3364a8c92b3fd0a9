"""The parts of Postgres's tests in which Iceberg tables are meant to differ."""

import re

#: Why, and what the output of either side then has.
REASONS = {
    "Iceberg tables have no pages, and no system columns for transactions": (
        r"\b(ctid|[xc]min|[xc]max|relpages|relallvisible|pg_relation_size)\b"
    ),
}


def reason(*texts):
    both = "\n".join(texts)
    return next((why for why, pattern in REASONS.items() if re.search(pattern, both)), None)
