"""Where one scan gets its derived columns: from native copies, or worked out on the spot."""

from collections.abc import Sequence

from pglake.translate.tree.environment import Derived, Filter
from pglake.translate.values.derived import with_shared_parts
from pglake_sidecar.native.native_copies import NativeCopy


def _has(copy: NativeCopy | None, column: Derived) -> bool:
    return copy is not None and column.name in copy.is_complete


def _reading(column: Derived, copies: Sequence[NativeCopy | None]) -> str:
    """For rows from these copies, where None stands for rows from elsewhere."""
    stored = f"{column.alias}.{column.name}"
    if not any(_has(copy, column) for copy in copies):
        return column.computed
    if all(copy and copy.is_complete.get(column.name) for copy in copies):
        return stored
    rest = f"{column.alias}.{column.rest}"
    return f"CASE WHEN {rest} IS NULL THEN {stored} ELSE {column.over(rest)} END"


class DerivedColumns:
    def __init__(
        self, columns: Sequence[Derived], copies: Sequence[NativeCopy], filter: Filter | None
    ) -> None:
        self._columns, self._copies = columns, copies
        # A filter's terms stay apart, since each spares the next one most rows.
        unready = [
            column
            for column in columns
            if not (filter and column.hole in filter.sql)
            and not any(_has(copy, column) for copy in copies)
        ]
        self._parts, self._over_parts = with_shared_parts(unready)

    def columns(self, copy: NativeCopy | None) -> list[str]:
        """What one part of the scan selects, if any part has something ready."""
        selected = list(self._parts)
        for column in self._columns:
            if _has(copy, column):
                selected += [column.name, column.rest]
            elif any(_has(other, column) for other in self._copies):
                selected += [f"NULL AS {column.name}", f"c{column.attnum} AS {column.rest}"]
        return selected

    def own_fillings(self, copy: NativeCopy | None) -> dict[str, str]:
        """For the filter within one part."""
        return {column.hole: _reading(column, [copy]) for column in self._columns}

    def fillings(self, *, has_other_rows: bool) -> dict[str, str]:
        """For the query above all parts."""
        copies = [*self._copies, *[None] * has_other_rows]
        return {
            column.hole: self._over_parts[column].computed
            if column in self._over_parts
            else _reading(column, copies)
            for column in self._columns
        }
