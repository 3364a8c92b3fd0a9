"""The second tier of the cache as a scan sees it: copies to read, and reads to note."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import duckdb
import numpy as np

from pglake.predicates import ALWAYS, Predicate
from pglake.protocol import DataFile, Field
from pglake.translate.tree.environment import Derived
from pglake.translate.tree.oids import JSONB
from pglake_sidecar.cache.file_cache import FileCache
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata.file_sets import Mask
from pglake_sidecar.native.builder import Builder
from pglake_sidecar.native.inventory import Inventory
from pglake_sidecar.native.native_copies import Coverage, NativeCopy
from pglake_sidecar.settings import Settings
from pglake_sidecar.table.deletes import Deletes
from pglake_sidecar.table.state import TableState

_REMEMBERED_EXPRESSIONS = 10_000


class NativeTier(Inventory):
    def __init__(
        self,
        folder: Path,
        cache: FileCache,
        deletes: Deletes,
        database: duckdb.DuckDBPyConnection,
        settings: Settings,
    ) -> None:
        super().__init__(cache, settings)
        self._deletes = deletes
        #: Files that queries found here, and did not.
        self.hits = self.misses = 0
        self._seen: Lru[int, bool] = Lru(_REMEMBERED_EXPRESSIONS)
        self.builder = Builder(folder.absolute(), self, cache, deletes, database)

    def use(
        self,
        state: TableState,
        fields: list[Field],
        wanted: Mask,
        check_cancelled: Callable[[], None],
        resources: ExitStack,
    ) -> list[Coverage]:
        """The copies that have these fields of some wanted files, until `resources` is closed."""
        found = []
        for copy in self.copies_of(state.copy_key):
            if not copy.has(fields) or not self.pin(copy):
                continue
            resources.callback(self.unpin, copy)
            try:
                coverage = copy.coverage(state, self._deletes, check_cancelled)
            except duckdb.Error:
                self.discard([copy])
                continue
            if covered := int(np.count_nonzero(coverage.files & wanted)):
                self.hits += covered
                found.append(coverage)
                copy.last_used = time.monotonic()
                if state.deserves_copy and (coverage.dead or len(coverage.deleted)):
                    self.builder.note_filtered_read(state, copy)
        return found

    def note_reads(
        self, state: TableState, files: list[DataFile], predicate: Predicate = ALWAYS
    ) -> None:
        """These files had to be read as Parquet."""
        self.misses += len(files)
        if state.deserves_copy:
            self.builder.note_reads(state, files, predicate)

    def note_derived(
        self, state: TableState, columns: Sequence[Derived], copies: list[NativeCopy]
    ) -> None:
        """Other queries will read the same key of a document. Anything else has to come twice."""
        wanted = []
        for column in columns:
            key = hash((state.copy_key, column.name))
            if state.fields[column.attnum]["pg_type"] == JSONB or self._seen.get(key):
                wanted.append(column)
            self._seen.put(key, True)
        if wanted and state.deserves_copy:
            self.builder.note_derived(state, wanted, copies)
