"""What depends on whose catalog keeps a table's versions.

That is Postgres for a managed table, and some other catalog for an attached one.
"""

from abc import ABC, abstractmethod
from typing import Protocol

from pglake.protocol import Definition, Pending, TableRef


class Sealed(Protocol):
    """A transaction's changes to one table, with all done that should not wait for its lock."""

    @property
    def can_roll_back(self) -> bool:
        """Whether an error after `publish` still undoes it."""

    def publish(self) -> None: ...


class IcebergTable(ABC):
    def __init__(self, relid: int, definition: Definition) -> None:
        self.relid, self.definition = relid, definition

    @abstractmethod
    def reference(self, pending: Pending | None) -> TableRef:
        """The table as this statement is to see it."""

    @abstractmethod
    def writer(self) -> list[str]:
        """How C is to lay out the rows that it writes."""

    def buffer_writer(self) -> list[str]:
        """The same for the buffered rows that it shows to the sidecar."""
        return self.writer()

    def checker(self) -> str:
        """The layout alone, for checking the rows that go to the buffer."""
        return self.writer()[0]

    @abstractmethod
    def seal(self, pending: Pending | None) -> Sealed | None:
        """None if there is nothing to publish."""


class TableDdl(ABC):
    """The steps by which DDL reaches a table's next definition, in their order."""

    #: Whether files that no longer fit the definition are for us to rewrite.
    rewrites_files: bool

    def __init__(self, relid: int) -> None:
        self.relid = relid

    @abstractmethod
    def begin(self, uuid: str, chosen: dict[str, str]) -> str:
        """For a new table. Returns its location."""

    def complete(self, new: Definition) -> Definition:
        """Adds what only this kind has."""
        return new

    def for_rows(self, new: Definition) -> Definition:
        """The definition for rows that the statement itself writes."""
        return new

    def takes_columns(self, old: Definition, new: Definition, rewritten: bool) -> bool:
        """True if it got columns from elsewhere, by a statement that has defined it too."""
        return False

    @abstractmethod
    def defined(self, old: Definition, new: Definition) -> None:
        """Once the new definition is stored."""
