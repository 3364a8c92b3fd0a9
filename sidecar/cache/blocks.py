"""Blocks of rows by their TIDs, which backends map and read by themselves: see table/blocks.c."""

import os
import secrets
import shutil
import threading
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from pglake_sidecar.wire import batches

#: `CHUNK_ROWS` in sql/hooks/rows/rows.h: a block has rows of so many consecutive TIDs.
CHUNK_ROWS = 1024


class Blocks:
    """The oldest go first, since only backends know which are in use."""

    def __init__(self, parent: Path, limit: int) -> None:
        shutil.rmtree(parent, ignore_errors=True)
        self.folder, self.limit = parent / secrets.token_hex(8), limit
        self._lock = threading.Lock()
        self._sizes: OrderedDict[str, int] = OrderedDict()
        self._size = 0

    def put(self, name: str, rows: pa.RecordBatch) -> None:
        """The first column has the TIDs, in order. A full disk only costs speed."""
        data = b"".join(batches.encode(rows))
        checksum = np.frombuffer(data, np.uint64).sum(initial=1, keepdims=True)
        with self._lock, suppress(OSError):
            self._size += len(data) - self._sizes.pop(name, 0)
            self._sizes[name] = len(data)
            self.folder.mkdir(parents=True, exist_ok=True)
            (draft := self.folder / "draft").write_bytes(checksum.tobytes() + data)
            os.replace(draft, self.folder / name)
            while self._size > self.limit:
                self._remove(next(iter(self._sizes)))

    def discard(self, prefix: str) -> None:
        with self._lock:
            for name in [name for name in self._sizes if name.startswith(prefix)]:
                self._remove(name)

    def _remove(self, name: str) -> None:
        self._size -= self._sizes.pop(name)
        (self.folder / name).unlink(missing_ok=True)
