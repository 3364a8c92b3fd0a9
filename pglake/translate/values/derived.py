"""Values that follow from one column of a scan alone, which native copies can hold ready-made.

The SQL has a hole for each. Whoever supplies the rows fills it: see `environment.Derived`.
"""

from collections.abc import Callable, Sequence

from pglake.translate.tree.environment import SOURCE, Derived
from pglake.translate.values import json_text
from pglake.translate.values.value import Derivation, Form, Value


def derivation_of(value: Value) -> Derivation | None:
    origin = value.derivation
    return origin if origin and origin.sql == value.sql and not value.shown else None


def derive(value: Value, build: Callable[[Value], Value]) -> Value:
    """`build(value)`, which must be null for null, and may depend on nothing but constants.

    Those should be ones that many queries share, such as keys, and not what they search for.
    """
    if not (origin := derivation_of(value)):
        return build(value)
    result = build(value.at(origin.expression))
    if origin.is_eager and (result.fallible or value.form is Form.RAW):
        return build(value)
    kept = result.through(origin.keep)
    return kept._replace(derivation=origin._replace(sql=kept.sql, expression=result.sql))


def with_shared_parts(columns: Sequence[Derived]) -> tuple[list[str], dict[Derived, Derived]]:
    """Parses each document once for all these columns of a scan.

    Gives what the scan must select beside its sources, and the columns that then read from that.
    """
    selected: list[str] = []
    changed: dict[Derived, Derived] = {}
    for attnum in sorted({column.attnum for column in columns}):
        alike = [column for column in columns if column.attnum == attnum]
        if shared := json_text.parsed_once([c.expression for c in alike], f"{SOURCE}_parts"):
            selected.append(f"{shared[0].replace(SOURCE, f'c{attnum}')} AS c{attnum}_parts")
            changed |= {c: c._replace(expression=e) for c, e in zip(alike, shared[1], strict=True)}
    return selected, changed
