"""Random statements against heap, in rounds. `make fuzz COUNT=100000 SEED=1` runs more of them."""

import os

import pytest
from support.edge_values import TYPES
from support.random_queries import random_query, tables
from support.random_tables import RandomTable
from support.twins import outcome

#: The random statements of a round. A quarter are large queries, which take the longest.
ROUND = 200
LARGE_QUERIES = ROUND // 4
SEED = int(os.environ.get("FUZZ_SEED", "0"))
ROUNDS = -(-int(os.environ.get("FUZZ_COUNT", ROUND)) // ROUND)


@pytest.mark.parametrize("seed", range(SEED, SEED + ROUNDS))
def test_round(twins, seed):
    table = RandomTable(seed)
    twins.lake.execute(TYPES)
    twins.same_as_heap(f"SET TimeZone = '{table.pick(['UTC', 'America/New_York'])}'")
    twins.same_as_heap(table.create())
    if seed % 3:
        twins.lake.execute(f"ALTER TABLE t SET ({table.layout()})")
    twins.same_as_heap(table.insert())
    for _ in range(ROUND - LARGE_QUERIES):
        if twins.same_outcome(table.statement()).sqlstate:
            twins.same_as_heap("ROLLBACK")
    twins.same_as_heap("COMMIT; SELECT * FROM t")

    twins.same_as_heap(tables(seed))
    for number in range(LARGE_QUERIES):
        query = random_query(f"{seed} {number}")
        expected = outcome(twins.heap, query)
        if expected.sqlstate != "0A000":  # a FULL JOIN that it cannot plan
            # Not the type modifiers: heap's depend on which constants its planner has folded.
            actual = outcome(twins.lake, query)
            assert (actual.sqlstate, actual.rows) == (expected.sqlstate, expected.rows), query
