"""DuckDB's errors as ours. In mid-stream they arrive as plain text, so the text decides."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from pglake.errors import LakeError, SqlState
from pglake_sidecar.duck.remote_files import storage_failure
from pglake_sidecar.wire.work import Cancelled

#: How complaints about a file start, which DuckDB counts as bad input or as no kind at all.
_DAMAGE = re.compile(
    r"No magic bytes|File '.*' too small|Footer length|Failed to read|TProtocol"
    r"|\w+ [Dd]ecompression|Corrupt database file|(Corrupt|Malformed) Parquet"
    r"|Parquet (file|metadata)|Invalid [\w -]+ in Parquet file|Int96 timestamp|Out of buffer"
    r"|Prefetch registered"
)
#: It may be of a row that the user must not see.
_QUOTED_VALUE = re.compile(r'(?s)(?<=": )value ".*"(?= is not)|(?<=JSON found in Parquet file: ).*')
_DATA_ERRORS = ("Conversion", "Invalid Input", "Out of Range", "Divide by Zero", "Decimal")
_REJECTIONS = ("Parser", "Syntax", "Binder", "Catalog", "Not implemented", "Mismatch Type")
_log = logging.getLogger(__name__)


class DataError(LakeError):
    """An expression failed on some value: an overflow, a bad conversion or `error()`."""


class QueryRejected(LakeError):
    """DuckDB cannot run this SQL."""


class ReadError(LakeError):
    """A file is missing or damaged."""


class OutOfMemory(LakeError):
    """The query does not fit, at least beside those that run now."""


class TooWide(LakeError):
    """A batch of the result has more than the 2 GB of text that Arrow's offsets can address."""


@contextmanager
def lake_errors() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise _as_lake_error(error) from error


def _as_lake_error(error: Exception) -> LakeError:
    text = str(error).partition("\n\n")[0]
    kind, _, reason = text.partition(" Error: ")
    if kind not in _DATA_ERRORS and (failure := storage_failure(text)):
        return failure
    if kind == "INTERRUPT":
        return Cancelled()
    if kind in ("IO", "Out of Memory") and ("No space left" in text or "max_temp_dir" in text):
        return LakeError(SqlState.DISK_FULL, "the pglake sidecar has no disk space to spill to")
    if kind == "Out of Memory":
        return OutOfMemory(
            SqlState.OUT_OF_MEMORY,
            "the query needs more memory than the pglake sidecar may use",
            detail=reason,
            hint="Raise pglake.memory_limit, or lower pglake.threads.",
        )
    if reason.startswith("Arrow Appender"):
        return TooWide(SqlState.PROGRAM_LIMIT_EXCEEDED, "the rows of the result are too large")
    if kind in ("IO", "Serialization", "Invalid") or _DAMAGE.match(reason or text):
        state = SqlState.IO_ERROR if kind == "IO" else SqlState.DATA_CORRUPTED
        detail = _QUOTED_VALUE.sub("a value", reason or text)
        return ReadError(state, "could not read a data file", detail=detail)
    if kind in _DATA_ERRORS:
        return DataError(SqlState.DATA_EXCEPTION, reason)
    # After a fault of DuckDB's own, Postgres can still answer.
    if kind in (*_REJECTIONS, "INTERNAL"):
        _log.warning("DuckDB rejected a query: %s", reason)
        message = "the pglake sidecar cannot run this query"
        return QueryRejected(SqlState.FEATURE_NOT_SUPPORTED, message, detail=reason)
    return LakeError(SqlState.INTERNAL_ERROR, "the query engine failed", detail=text)
