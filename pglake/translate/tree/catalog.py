"""Facts about the objects that a query names by OID. The backend is asked once for each."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from pglake.translate.tree import oids
from pglake.translate.tree.environment import Environment, Unpushable
from pglake.translate.tree.nodes import Node

Fact = TypeVar("Fact")


class Routine(NamedTuple):
    """A function or an operator."""

    name: str
    #: The names of its declared argument types, as in pg_type.
    arguments: list[str]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(self.arguments)})"


class Type(NamedTuple):
    """A type, or for a domain the type below it."""

    oid: int
    name: str
    is_enum: bool
    #: The element type of an array, or else 0.
    element: int


class Collation(NamedTuple):
    name: str
    #: "c" for the C library, "i" for ICU, "b" for built in.
    provider: str
    deterministic: bool
    #: The locales that decide order and letter case.
    collate: str
    ctype: str

    @property
    def byte_order(self) -> bool:
        plain = self.collate.lower() in ("c", "posix", "c.utf8", "c.utf-8")
        return self.provider == "b" or (self.provider == "c" and plain)

    @property
    def ascii_only(self) -> bool:
        """Whether no character beyond ASCII has a case or a class."""
        return self.provider != "i" and self.ctype in ("C", "POSIX")


class Catalog:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._labels: dict[int, dict[int, str]] = {}

    def ask(self, question: str, *arguments: Any) -> Any:
        return self._environment.ask(question, *arguments)

    def remembered(self, key: tuple[Any, ...], find: Callable[[], Fact]) -> Fact:
        facts = self._environment.facts
        if key not in facts:
            facts[key] = find()
        fact: Fact = facts[key]
        return fact

    def _fact(self, question: str, *arguments: int) -> Any:
        return self.remembered((question, *arguments), lambda: self.ask(question, *arguments))

    @property
    def version(self) -> int:
        """Postgres's, such as 15."""
        return int(self._fact("major_version"))

    def function(self, oid: int) -> Routine:
        return self._built_in("function", oid)

    def operator(self, oid: int) -> Routine:
        return self._built_in("operator", oid)

    def extension_function(self, node: Node) -> str:
        """Such as "vector.l2_distance", for a call or an operator. Empty for anything else."""
        oid = node.get("funcid") or (node.opfuncid if node.tag == "OPEXPR" else 0)
        return str(self._fact("extension_function", oid)) if oid >= oids.FIRST_USER_OID else ""

    def _built_in(self, kind: str, oid: int) -> Routine:
        routine = Routine(*self._fact(f"{kind}_facts", oid))
        if oid >= oids.FIRST_USER_OID:
            raise Unpushable(f"user-defined {kind} {routine}")
        return routine

    def type(self, oid: int) -> Type:
        return Type(*self._fact("type_facts", oid))

    def base_type(self, oid: int) -> int:
        return oid if oid in oids.DUCKDB_TYPES or oid == oids.NUMERIC else self.type(oid).oid

    def labels(self, enum: int) -> dict[int, str]:
        """An enum's labels by OID, in their order. They can change, so they are not kept."""
        if enum not in self._labels:
            self._labels[enum] = dict(self._environment.ask("enum_labels", enum))
        return self._labels[enum]

    def collation(self, oid: int) -> Collation:
        if not oid:
            raise Unpushable("text without a collation")
        collation = Collation(*self._fact("collation_facts", oid))
        if not collation.deterministic:
            raise Unpushable(f'nondeterministic collation "{collation.name}"')
        return collation

    def require_byte_order(self, oid: int) -> None:
        self.require_utf8()
        if not (collation := self.collation(oid)).byte_order:
            raise Unpushable(f'ordering of text under collation "{collation.collate}"')

    def require_utf8(self) -> None:
        if (encoding := self._fact("database_encoding")) != "UTF8":
            raise Unpushable(f"text operation in encoding {encoding}")
