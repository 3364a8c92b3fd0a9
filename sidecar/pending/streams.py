"""What the sidecar keeps for open transactions. All of it is local until they seal."""

import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from pglake.protocol import Request
from pglake_sidecar.cache.file_cache import FileCache
from pglake_sidecar.lru import Lru
from pglake_sidecar.metadata.file_sets import Ids
from pglake_sidecar.metadata.uploads import Uploads
from pglake_sidecar.pending.buffers import Buffer, BufferView
from pglake_sidecar.pending.row_streams import Allowance, RowStream, lost
from pglake_sidecar.pending.write_settings import WriteSettings

#: Past this, a transaction that loads many tables at once writes smaller row groups.
_TRANSACTION_MEMORY = 256 << 20
#: However many transactions load at once, each may buffer this much.
_LEAST_MEMORY = 8 << 20
#: Of each table's buffer, the rest of which is in files, and of all tables' together.
_BUFFER_MEMORY, _ALL_BUFFERS = 16 << 20, 256 << 20
#: Of a table in a transaction. A request names the latest, and needs it only as it begins.
_KEPT_VIEWS = 8


@dataclass
class _Transaction(Allowance):
    streams: list[str] = field(default_factory=list)
    #: By the table's contents.
    views: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    versions: list[str] = field(default_factory=list)
    uploads: Uploads = field(default_factory=Uploads)


def _buffer_key(request: Request) -> tuple[str, str]:
    return request["contents"], request["definition"]["token"]


class Streams:
    def __init__(self, cache: FileCache) -> None:
        #: For the rows that all transactions buffer, and as many that are being written.
        self.memory = 2 * _TRANSACTION_MEMORY
        self._cache = cache
        self._pool = ThreadPoolExecutor(thread_name_prefix="parquet")
        self._lock = threading.Lock()
        self._transactions: dict[str, _Transaction] = {}
        self._streams: dict[str, RowStream] = {}
        self._views: dict[str, BufferView] = {}
        #: By the table's contents and definition.
        self._buffers: Lru[tuple[str, str], Buffer] = Lru(
            _ALL_BUFFERS, lambda buffer: (64 << 10) + buffer.stream.bytes_in_memory
        )

    def begin(self, transaction: str) -> None:
        with self._lock:
            self._transactions.setdefault(transaction, _Transaction(self._room))

    def end(self, transaction: str) -> list[str]:
        """Returns its `versions`."""
        with self._lock:
            ended = self._transactions.pop(transaction, _Transaction(self._room))
            streams = [self._streams.pop(stream_id) for stream_id in ended.streams]
        for views in ended.views.values():
            for view in views:
                del self._views[view]
        for stream in streams:
            stream.discard()
        return ended.versions

    def open(self, request: Request) -> RowStream:
        """The stream that a "stage" request names, ready for batches in its `schema`."""
        stream_id, definition = request["stream"], request.get("definition")
        with self._lock:
            owner = self._transaction(request["transaction"])
            if stream_id not in self._streams:
                owner.streams.append(stream_id)
                self._streams[stream_id] = RowStream(owner, self._cache, self._pool)
            stream = self._streams[stream_id]
        if definition:
            stream.define(definition, WriteSettings(request, definition))
        return stream

    def uploads(self, transaction: str) -> Uploads:
        """Those of small sealed files, which finish while the metadata is being written."""
        return self._transaction(transaction).uploads

    def versions(self, transaction: str) -> list[str]:
        """The metadata files that it has written."""
        return self._transaction(transaction).versions

    def get(self, stream_id: str) -> RowStream:
        if (stream := self._streams.get(stream_id)) is None:
            raise lost()
        return stream

    def buffer(self, request: Request, shown: Ids) -> Buffer:
        """For a "show" request with these rows."""
        buffer = self._buffers.get(_buffer_key(request))
        if buffer is None or buffer.is_outdated(shown):
            stream = RowStream(Allowance(lambda: _BUFFER_MEMORY), self._cache, self._pool)
            stream.define(request["definition"], WriteSettings(request, request["definition"]))
            buffer = Buffer(stream)
        return buffer

    def forget_buffers(self, prefix: str) -> None:
        """Those whose "contents" begin so. Backends will send the rows that are still wanted."""
        for key in self._buffers:
            if key[0].startswith(prefix):
                self._buffers.discard(key)

    def keep_view(self, request: Request, view: BufferView) -> None:
        if view.buffer:
            self._buffers.put(_buffer_key(request), view.buffer)
        with self._lock:
            kept = self._transaction(request["transaction"]).views[request["contents"]]
            kept.append(request["view"])
            self._views[request["view"]] = view
            if len(kept) > _KEPT_VIEWS:
                del self._views[kept.pop(0)]

    def view(self, view_id: str) -> BufferView:
        if (view := self._views.get(view_id)) is None:
            raise lost()
        return view

    def _room(self) -> int:
        loading = sum(each.buffered > _LEAST_MEMORY for each in list(self._transactions.values()))
        return min(max(self.memory // 2 // max(loading, 1), _LEAST_MEMORY), _TRANSACTION_MEMORY)

    def _transaction(self, transaction: str) -> _Transaction:
        if transaction not in self._transactions:
            raise lost()
        return self._transactions[transaction]
