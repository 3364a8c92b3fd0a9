"""What EXPLAIN says about where a query runs."""

HEAVY_NODES = {
    "Aggregate",
    "Group",
    "WindowAgg",
    "Hash Join",
    "Merge Join",
    "Nested Loop",
    "Seq Scan",
}


def work_left_in_postgres(db, query):
    """The scans, joins and aggregations that Postgres would do itself."""
    [([explained],)] = db.execute(f"EXPLAIN (FORMAT json) {query}")
    return [kind for kind in node_types(explained["Plan"]) if kind in HEAVY_NODES]


def node_types(plan):
    yield plan["Node Type"]
    for child in plan.get("Plans", []):
        yield from node_types(child)
