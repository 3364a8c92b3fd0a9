"""A translated expression, and how its DuckDB value stands for the Postgres one."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from pglake.protocol import Field
from pglake.translate.tree.environment import Reach
from pglake.translate.values.json_text import Step


class Form(Enum):
    #: The type in `oids.DUCKDB_TYPES`, or a DECIMAL.
    NATIVE = auto()
    #: A numeric as its text.
    DIGITS = auto()
    #: A numeric as STRUCT(m HUGEINT, k INTEGER): m / 10^k, shown with k decimals.
    VARIABLE_SCALE = auto()
    #: The label of an enum.
    LABEL = auto()
    #: Text that the type's input function reads. Nothing can be calculated from it.
    TEXT = auto()
    #: jsonb as another program may have spelled it.
    RAW = auto()
    #: As `Value.field` is stored: an array, a composite, a numeric kept as a double.
    STORED = auto()


class Digits(NamedTuple):
    """Bounds on a numeric's digits before the point, and on those shown after it."""

    whole: int
    least: int
    scale: int
    #: Whether zeros may be shown beyond the scale.
    padded: bool = False

    @property
    def ragged(self) -> bool:
        return self.least < self.scale or self.padded

    @staticmethod
    def covering(bounds: Sequence["Digits"]) -> "Digits":
        wholes, leasts, scales, padded = zip(*bounds, strict=True)
        return Digits(max(wholes), min(leasts), max(scales), any(padded))


class Estimate(NamedTuple):
    """SQL for a DOUBLE that is close to a numeric."""

    sql: str
    #: The most that it is off by, as a share of its size.
    error: float
    #: How many numbers went into it.
    terms: int


class Derivation(NamedTuple):
    """How the value with this SQL follows from one column of a scan."""

    sql: str
    #: Over `environment.SOURCE`.
    expression: str
    #: Gives the SQL for any such expression.
    keep: Callable[[str], str]
    #: Whether that is also worked out for rows that a CASE or a filter would have spared.
    is_eager: bool = False


class Part(NamedTuple):
    """Where in a document the jsonb with this SQL is."""

    sql: str
    document: "Value"
    steps: tuple[Step, ...]


class Value(NamedTuple):
    sql: str
    #: With domains resolved.
    type: int
    form: Form = Form.NATIVE
    digits: Digits | None = None
    #: For a DECIMAL whose rows do not all show as many decimals as its scale: SQL for how many.
    shown: str | None = None
    #: The length to which every row of a char(n) is padded.
    width: int | None = None
    field: Field | None = None
    reach: Reach = Reach.ORDINARY
    fallible: bool = False
    #: What `datums.decode` gave, if this is a constant.
    constant: Any = None
    null: bool = False
    #: The constant stands in for a parameter whose value is not known yet.
    assumed: bool = False
    #: For a numeric of variable scale that is still to be worked out.
    estimate: Estimate | None = None
    derivation: Derivation | None = None
    part: Part | None = None

    def at(self, sql: str, shown: str | None = None) -> "Value":
        """Another expression of the same type and form. `shown` counts only where it varies."""
        shown = shown if self.shown else None
        return self._replace(
            sql=sql, shown=shown, constant=None, null=False, assumed=False, estimate=None
        )

    def through(self, change: Callable[[str], str]) -> "Value":
        """With the same change to its SQL and to that of its scale."""
        return self.at(change(self.sql), self.shown and change(self.shown))

    def column(self, name: str) -> "Value":
        """This value as a query above sees it, once `selected` has given it that name."""
        return self.at(name, f"{name}s")

    def selected(self, name: str) -> list[str]:
        return [f"{self.sql} AS {name}", *([f"{self.shown} AS {name}s"] if self.shown else [])]

    @property
    def is_infinity(self) -> bool:
        """Whether it is that constant date or timestamp, or its negative."""
        return self.reach is Reach.EXTREME and self.constant is not None

    @property
    def varies(self) -> bool:
        return self.constant is None and not self.null
