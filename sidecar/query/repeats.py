"""The short way for a quick query that comes again with other constants, as an application's do.

Its SQL is kept whole, with holes for the late terms, for as long as it reads the same files and
finds all of them in native copies. Whatever is unusual is left to the engine, failures included.
"""

import time
from collections.abc import Hashable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from weakref import ref

import pyarrow as pa

from pglake.protocol import Request
from pglake.translate.tree.environment import Translation, Unpushable, filled
from pglake.translate.tree.queries import RELATION
from pglake_sidecar.lru import Lru
from pglake_sidecar.native.native_copies import NativeCopy
from pglake_sidecar.query.sources import QuerySources
from pglake_sidecar.query.templates import known_template
from pglake_sidecar.scan.engine import is_heavy
from pglake_sidecar.scan.scans import ROW_ID, Scan
from pglake_sidecar.services import Services
from pglake_sidecar.wire.work import Work

_CACHED_BYTES = 8 << 20
_ENTRY_BYTES = 2 << 10
#: Then its SQL is made anew, by which the cache learns what is read and new copies are found.
_RUNS = 50


@dataclass
class _Kept:
    #: Empty if it reads more than native copies.
    sql: str
    copies: list[NativeCopy]
    files: int
    bytes: int
    is_heavy: bool
    runs_left: int = _RUNS


_kept: Lru[Hashable, _Kept] = Lru(_CACHED_BYTES, lambda kept: _ENTRY_BYTES + len(kept.sql))


def repeated_result(
    request: Request, sources: QuerySources, services: Services, work: Work
) -> pa.RecordBatch | None:
    """All of it, or None if the query is to be run in the usual way."""
    template = known_template(request["shape"], sources)
    if template is None or any(table.get("pending") for table in request["tables"]):
        return None
    with suppress(Unpushable):
        translation, late_terms = template.narrowed(sources)
        if not (read := _files_read(translation, request, sources, services, work)):
            return None
        kept = _kept.get(key := (ref(template), *read))
        if kept is None or kept.runs_left <= 0:
            kept = _kept.put(key, _made(translation, sources, services, work))
        kept.runs_left -= 1
        if kept.sql:
            return _run(kept, filled(kept.sql, late_terms), services, work)
    return None


def _files_read(
    translation: Translation,
    request: Request,
    sources: QuerySources,
    services: Services,
    work: Work,
) -> list[Hashable]:
    """Nothing unless each scan is of a table as it is now, which has copies, and wants no TIDs."""
    read: list[Hashable] = []
    for entry, attnums, predicate, _ in translation.scans:
        if entry.rtekind != RELATION or entry.get("version") or ROW_ID in attnums:
            return []
        state = sources.tables[entry.relid]
        if not (state.is_current and services.native.copies_of(state.copy_key)):
            return []
        read.append(ref(state.files))
        if len(state.files.data) > 1:  # a lone file with a copy is never pruned
            scan = Scan(state, attnums, predicate)
            read.append(scan.wanted_files(request["settings"], work.check_cancelled).tobytes())
    return read


def _made(translation: Translation, sources: QuerySources, services: Services, work: Work) -> _Kept:
    query = sources.bind(translation)
    with ExitStack() as resources:
        read = services.engine.sources(work, resources)
        sql = query.sql(read)
    # A lone file may have lost its copy just now, and then have been pruned for these values.
    copied = {copy.contents["uuid"] for copy in read.copies}
    is_all_copied = copied >= {scan.state.copy_key for scan in query.scans}
    is_all_copied &= not (read.urls or read.tables)
    return _Kept(sql if is_all_copied else "", read.copies, read.files, read.bytes, is_heavy(read))


def _run(kept: _Kept, sql: str, services: Services, work: Work) -> pa.RecordBatch | None:
    native, pinned = services.native, []
    try:
        for copy in kept.copies:
            if not native.pin(copy):
                kept.runs_left = 0
                return None
            pinned.append(copy)
            copy.last_used = time.monotonic()
        work.files, work.bytes = kept.files, kept.bytes
        batch = services.engine.small_result(sql, work, is_heavy=kept.is_heavy)
        if batch is not None:
            native.hits += kept.files
        return batch
    finally:
        for copy in pinned:
            native.unpin(copy)
