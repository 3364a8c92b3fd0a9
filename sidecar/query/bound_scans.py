"""Runs the scan of a table or a fragment, and decides what follows if DuckDB fails at it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from pglake.errors import LakeError, SqlState
from pglake.protocol import Request
from pglake.translate.tree.environment import Translation, Unpushable
from pglake_sidecar.duck import results
from pglake_sidecar.duck.errors import DataError, OutOfMemory, QueryRejected
from pglake_sidecar.query import small_tables
from pglake_sidecar.query.queries import choose, is_fragment, parsed, translate
from pglake_sidecar.query.repeats import repeated_result
from pglake_sidecar.query.sources import QuerySources
from pglake_sidecar.query.tid_columns import with_tids
from pglake_sidecar.scan.engine import Engine, Query
from pglake_sidecar.services import Services
from pglake_sidecar.wire.backends import Backend
from pglake_sidecar.wire.handlers import Decline, handler
from pglake_sidecar.wire.work import Work

#: DuckDB's own message may quote a row that the user must not see.
_FAILED = "an error in the sidecar"


@contextmanager
def _declining_unpushable() -> Iterator[None]:
    try:
        yield
    except Unpushable as reason:
        raise Decline(str(reason)) from None


class BoundScan:
    """A scan with its tables, inputs and parameters. Only that of a fragment can be declined."""

    def __init__(self, request: Request, sources: QuerySources, engine: Engine) -> None:
        self.sources, self._engine = sources, engine
        with _declining_unpushable():
            self._scan = parsed(request["shape"])
            self._translation = choose(request, sources).translation
            self._query = sources.bind(self._translation)

    def batches(self, work: Work) -> results.Batches:
        has_given_rows = False
        try:
            with closing(self._stream(self._query, self._translation, work)) as batches:
                for batch in batches:
                    has_given_rows = True
                    yield batch
        except (OutOfMemory, DataError, QueryRejected) as error:
            yield from self._after(error, work, has_given_rows=has_given_rows)

    def _after(self, error: Exception, work: Work, *, has_given_rows: bool) -> results.Batches:
        """Postgres applies a table's filters again, so those that fail here are left out."""
        may_decline, is_rejected = is_fragment(self._scan), isinstance(error, QueryRejected)
        if isinstance(error, OutOfMemory) and not may_decline:
            raise error
        reason = "too little memory in the sidecar" if isinstance(error, OutOfMemory) else _FAILED
        if has_given_rows or not (may_decline or is_rejected or self._translation.fallible):
            message = "the pglake sidecar could not finish a query"
            raise LakeError(SqlState.INTERNAL_ERROR, message, detail=reason) from None
        if may_decline:
            raise Decline(reason) from None
        with _declining_unpushable():
            safer = translate(self._scan, self.sources, may_fail=False, may_filter=not is_rejected)
            query = self.sources.bind(safer.translation)
        return self._stream(query, safer.translation, work)

    def _stream(self, query: Query, translation: Translation, work: Work) -> results.Batches:
        batches = self._engine.stream(query, work, spool_first=translation.fallible)
        return with_tids(self._scan, query, batches, self.sources.tids)


@handler("run")
def run(request: Request, services: Services, backend: Backend) -> None:
    """Sends all the rows of a scan."""
    sources = QuerySources(request, services, backend)
    with _declining_unpushable():
        scan = parsed(request["shape"])
        if not is_fragment(scan) and small_tables.is_small_scan(request, sources):
            small_tables.send_all_rows(scan, sources, services.engine, backend)
            return
    if (batch := repeated_result(request, sources, services, backend.work)) is not None:
        results.send(filter(len, [batch]), backend)
        return
    with closing(BoundScan(request, sources, services.engine).batches(backend.work)) as batches:
        results.send(batches, backend)
