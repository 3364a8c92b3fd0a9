"""The allow-list: the functions, operators and aggregates that DuckDB can stand in for."""

from pglake.translate.functions import aggregates, containers, numbers, patterns, strings, times
from pglake.translate.functions.rules import RULES, Call, Rule, find_rule

__all__ = [
    "RULES",
    "Call",
    "Rule",
    "aggregates",
    "containers",
    "find_rule",
    "numbers",
    "patterns",
    "strings",
    "times",
]
