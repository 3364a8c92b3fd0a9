"""The errors of Postgres's replication workers. Their text may be in any language."""

import json
import re
from typing import NamedTuple

from pglake.backend.runtime import postgres
from pglake.backend.sync.shapes import Shape
from pglake.backend.sync.subscriptions import Subscription
from pglake.errors import LakeError, SqlState

#: Connections, conflicts, resources, locks, interruptions and storage.
_PASSING = ("08", "40", "53", "55006", "55P", "57", "58")


def may_pass(sqlstate: str) -> bool:
    """Whether to just try again."""
    return sqlstate.startswith(_PASSING)


def as_failure(error: Exception) -> LakeError:
    failure = error if isinstance(error, LakeError) else postgres.error_of(error)
    if failure.sqlstate == SqlState.QUERY_CANCELED:
        raise failure from None
    return failure


class Failure(NamedTuple):
    sqlstate: str
    #: The message in English, without its values.
    template: str
    message: str
    detail: str
    hint: str
    context: str
    column: str

    def is_about(self, shape: Shape) -> bool:
        name = re.escape(f"{shape['schema']}.{shape['relname']}")
        return bool(re.search(rf'["»«]\s?{name}\s?["«»]', f"{self.message} {self.context}"))

    @property
    def missing_columns(self) -> list[str]:
        if "is missing replicated column" not in self.template:
            return []
        return re.findall(r'(?:"|»|«\s)(.+?)(?:"|«|\s»)(?=,|$)', self.message.partition(": ")[2])

    @property
    def is_duplicate(self) -> bool:
        return self.sqlstate == SqlState.UNIQUE_VIOLATION

    @property
    def needs_dimensions(self) -> bool:
        """For an array that no Iceberg list holds."""
        return self.sqlstate == "2202E" and bool(self.column)

    def in_full(self, hint: str = "") -> str:
        hints = f"{self.hint} {hint}".strip()
        return LakeError(self.sqlstate, self.message, detail=self.detail, hint=hints).in_full()


def _last(subscription: Subscription, relid: int) -> Failure | None:
    if not (path := subscription.failure_file(relid)).exists():
        return None
    text = postgres.value("SELECT pg_read_file($1, 0, 1 << 24, true)", path)
    return Failure(*json.loads(text)) if text else None


def of_copy(subscription: Subscription, relid: int) -> Failure | None:
    """For a table that is still being copied."""
    return _last(subscription, relid)


def of_apply(subscription: Subscription) -> Failure | None:
    """Until the transaction that failed has been applied, or else until a worker is connected."""
    if not (failure := _last(subscription, 0)):
        return None
    if ends := re.findall(r"\b[0-9A-F]{1,8}/[0-9A-F]{1,8}\b", failure.context[-60:]):
        sql = (
            """SELECT applied_lsn > $2::pg_lsn FROM pglake.sync_subscriptions WHERE oid = $1::oid"""
        )
        is_over = postgres.value(sql, subscription.oid, ends[-1])
    else:
        is_over = subscription.progress()["received_lsn"] is not None
    if is_over:
        subscription.forget_failure(0)
    return None if is_over else failure
