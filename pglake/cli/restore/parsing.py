"""What a dump's statements mean, by Postgres's own parser.

That parser comes from pglast, which is under the GNU GPL, version 3 or later. No other module
imports it, and only `pglake restore` loads this one.
"""

import re
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from pglast import ast, parser
from pglast.enums import AlterTableType, ConstrType, ObjectType, TransactionStmtKind
from pglast.stream import RawStream

from pglake.cli.restore.choices import Indexes

#: Any other byte is a letter to the scanner. With these alone, positions count bytes.
_AS_ASCII = bytes(range(128)).ljust(256, b"z")
_INSERT = re.compile(r'INSERT\s+INTO\s+((?:"[^"]*"|[^\s"(])+)', re.IGNORECASE)
_KEYS = {ConstrType.CONSTR_PRIMARY, ConstrType.CONSTR_UNIQUE, ConstrType.CONSTR_EXCLUSION}
_ATTRIBUTES = {kind for kind in ConstrType if kind.name.startswith("CONSTR_ATTR_")}


class Name(NamedTuple):
    schema: str | None
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


class Kind(Enum):
    OTHER = auto()
    CREATE_TABLE = auto()
    ATTACH_PARTITION = auto()
    COPY = auto()
    INSERT = auto()
    BEGIN = auto()
    COMMIT = auto()
    ROLLBACK = auto()
    #: Creates or drops the dump's database.
    DATABASE = auto()
    DATABASE_PROPERTY = auto()
    OWNER = auto()
    PRIVILEGES = auto()
    #: A SET that the restore has no use for.
    SETTING = auto()


class Meaning(NamedTuple):
    kind: Kind
    table: Name | None = None
    parent: Name | None = None


def _syntax_error(text: str) -> str:
    try:
        parser.split(text, only_slices=True)
    except parser.ParseError as error:
        return str(error.args[0])
    return ""


def statement_length(script: bytes | bytearray) -> int | None:
    """Of the first statement with its semicolon, or None if it needs more of the script."""
    text, is_in_quotes = script.translate(_AS_ASCII).decode(), False
    readable = text
    while True:
        try:
            pieces = parser.split(readable, with_parser=False, only_slices=True)
            break
        except parser.ParseError as error:
            message, position = error.args
            is_in_quotes = is_in_quotes or message.startswith("unterminated")
            readable = readable[: min(position or 0, len(readable) - 1)]
    # The scanner also splits the body of a BEGIN ATOMIC function.
    may_have_body = text[:6].upper() == "CREATE"
    for piece in pieces:
        end = readable.find(";", piece.stop) + 1
        if end and not (may_have_body and _syntax_error(text[:end]).endswith("end of input")):
            return end
    problem = "" if is_in_quotes else _syntax_error(text)
    return len(text) if problem and not problem.endswith("end of input") else None


def _parse(text: str) -> Any:
    """None if it cannot be parsed, which is for the server to report."""
    try:
        return parser.parse_sql(text)[0].stmt
    except (parser.ParseError, IndexError):
        return None


def _name(relation: Any) -> Name:
    return Name(relation.schemaname, relation.relname)


@lru_cache(16)
def _insert_into(table: str) -> Meaning:
    node = _parse(f"INSERT INTO {table} DEFAULT VALUES")
    return Meaning(Kind.INSERT, _name(node.relation)) if node else Meaning(Kind.OTHER)


def meaning(text: str) -> Meaning:
    if insert := _INSERT.match(text):  # which spares making a tree of its rows
        return _insert_into(insert[1])
    node: Any = _parse(text)
    match node:
        case ast.CreateStmt(relation=table, partbound=bound, inhRelations=parents):
            parent = _name(parents[0]) if bound and parents else None
            return Meaning(Kind.CREATE_TABLE, _name(table), parent)
        case ast.CreateTableAsStmt(into=ast.IntoClause(rel=table)):
            return Meaning(Kind.CREATE_TABLE, _name(table))
        case ast.CopyStmt(is_from=True, filename=None, relation=table):
            return Meaning(Kind.COPY, _name(table))
        case ast.AlterTableStmt(
            objtype=ObjectType.OBJECT_TABLE,
            cmds=[ast.AlterTableCmd(subtype=AlterTableType.AT_AttachPartition, def_=partition)],
        ):
            assert isinstance(partition, ast.PartitionCmd)
            return Meaning(Kind.ATTACH_PARTITION, _name(partition.name), _name(node.relation))
    return Meaning(_kind(node))


def _kind(node: Any) -> Kind:
    match node:
        case ast.TransactionStmt(kind=step):
            return {
                TransactionStmtKind.TRANS_STMT_BEGIN: Kind.BEGIN,
                TransactionStmtKind.TRANS_STMT_START: Kind.BEGIN,
                TransactionStmtKind.TRANS_STMT_COMMIT: Kind.COMMIT,
                TransactionStmtKind.TRANS_STMT_ROLLBACK: Kind.ROLLBACK,
                TransactionStmtKind.TRANS_STMT_PREPARE: Kind.ROLLBACK,
                None: Kind.OTHER,
            }.get(step, Kind.OTHER)
        case (
            ast.CreatedbStmt()
            | ast.DropdbStmt()
            | ast.AlterOwnerStmt(objectType=ObjectType.OBJECT_DATABASE)
        ):
            return Kind.DATABASE
        case (
            ast.AlterDatabaseStmt()
            | ast.AlterDatabaseSetStmt()
            | ast.AlterRoleSetStmt(database=str())
            | ast.CommentStmt(objtype=ObjectType.OBJECT_DATABASE)
            | ast.SecLabelStmt(objtype=ObjectType.OBJECT_DATABASE)
            | ast.GrantStmt(objtype=ObjectType.OBJECT_DATABASE)
        ):
            return Kind.DATABASE_PROPERTY
        case (
            ast.AlterOwnerStmt()
            | ast.AlterTableStmt(cmds=[ast.AlterTableCmd(subtype=AlterTableType.AT_ChangeOwner)])
            | ast.VariableSetStmt(name="session_authorization")
        ):
            return Kind.OWNER
        case ast.GrantStmt() | ast.AlterDefaultPrivilegesStmt():
            return Kind.PRIVILEGES
        case ast.VariableSetStmt(name="default_table_access_method" | "transaction_timeout"):
            return Kind.SETTING
    return Kind.OTHER


class IndexFilter:
    """Takes indexes out of statements, along with all that the dump later says about them."""

    def __init__(self, wanted: Indexes, is_heap: Callable[[Name], bool]) -> None:
        self._wanted = wanted
        self._is_heap = is_heap
        #: Indexes and keys by schema and name, and foreign keys by schema, table and name.
        self._left_out: set[tuple[str | None, ...]] = set()

    def apply(self, text: str) -> str | None:
        """What remains of the statement."""
        if self._wanted is Indexes.ALL:
            return text
        node: Any = _parse(text)
        match node:
            case ast.IndexStmt(relation=relation, unique=unique, idxname=index):
                table = _name(relation)
                if (unique and self._wanted is Indexes.KEYS) or self._is_heap(table):
                    return text
                self._left_out.add((table.schema, index))
                return None
            case (
                ast.AlterTableStmt(objtype=ObjectType.OBJECT_INDEX, relation=index)
                | ast.AlterObjectDependsStmt(objectType=ObjectType.OBJECT_INDEX, relation=index)
            ):
                return None if _name(index) in self._left_out else text
            case ast.CommentStmt(
                objtype=ObjectType.OBJECT_INDEX | ObjectType.OBJECT_TABCONSTRAINT, object=[*parts]
            ):
                path = tuple(part.sval for part in parts)
                return None if self._left_out & {path, (None, *path)} else text
            case ast.CreateStmt():
                if self._prune(_name(node.relation), node, "tableElts"):
                    return RawStream()(node)
            case ast.AlterTableStmt():
                if self._prune(_name(node.relation), node, "cmds"):
                    return RawStream()(node) if node.cmds else None
        return text

    def _prune(self, table: Name, node: Any, field: str) -> bool:
        """Removes parts from a list of the node, and returns whether it has changed anything."""
        parts: Sequence[Any] = getattr(node, field) or ()
        kept, changed, goes = [], False, False
        for part in parts:
            inner = part.def_ if isinstance(part, ast.AlterTableCmd) else part
            if isinstance(inner, ast.ColumnDef):
                changed |= self._prune(table, inner, "constraints")
            # DEFERRABLE and the like are parts of their own, behind their constraint.
            if not (isinstance(part, ast.Constraint) and part.contype in _ATTRIBUTES):
                goes = self._goes(table, part)
            if not goes:
                kept.append(part)
        setattr(node, field, tuple(kept) or None)
        return changed or len(kept) < len(parts)

    def _goes(self, table: Name, part: Any) -> bool:
        match part:
            case (
                ast.AlterTableCmd(subtype=AlterTableType.AT_ClusterOn, name=index)
                | ast.AlterTableCmd(def_=ast.ReplicaIdentityStmt(name=str(index)))
            ):
                return (table.schema, index) in self._left_out
            case ast.AlterTableCmd(def_=constraint):
                return self._goes(table, constraint)
            case ast.Constraint() if self._wanted is Indexes.NONE:
                if part.contype in _KEYS and not self._is_heap(table):
                    self._left_out.add((table.schema, part.conname))
                elif not part.pktable or self._is_heap(_name(part.pktable)):
                    return False
                self._left_out.add((*table, part.conname))
                return True
        return False
