"""The Python package works only with the C library that was built from it."""

from pglake import __version__
from pglake.errors import LakeError, SqlState


def require_same_as_library(part: str, library: str) -> None:
    if library != __version__:
        raise LakeError(
            SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE,
            f"the pglake {part} has version {__version__}, but the server runs version {library}",
            hint="Run `pglake install` and restart the server, or run `pglake up` again.",
        )
