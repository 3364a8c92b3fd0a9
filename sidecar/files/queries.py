"""Runs SQL that reads no Iceberg table."""

from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa
from pglake_sidecar.conversation import Conversation
from pglake_sidecar.engine import Query


def stream(sql: str, talk: Conversation) -> AbstractContextManager[pa.RecordBatchReader]:
    return talk.services.engine.batches(Query(lambda _: sql, []), talk)


def fetch(sql: str, talk: Conversation) -> list[dict[str, Any]]:
    with stream(sql, talk) as reader:
        rows: list[dict[str, Any]] = reader.read_all().to_pylist()
        return rows
