"""The specification's errors, and which of them each of Postgres's is."""

import psycopg

from pglake.errors import LakeError


class Failure(Exception):
    def __init__(self, status: int, kind: str, message: str) -> None:
        super().__init__(message)
        self.status, self.kind, self.message = status, kind, message


def bad_request(message: str) -> Failure:
    return Failure(400, "BadRequestException", message)


def unauthorized(message: str) -> Failure:
    return Failure(401, "NotAuthorizedException", message)


def forbidden(message: str) -> Failure:
    return Failure(403, "ForbiddenException", message)


def unavailable(message: str) -> Failure:
    return Failure(503, "ServiceUnavailableException", message)


def no_namespace(name: str) -> Failure:
    return Failure(404, "NoSuchNamespaceException", f'namespace "{name}" does not exist')


def exists(what: str) -> Failure:
    return Failure(409, "AlreadyExistsException", f"{what} already exists")


#: By SQLSTATE, or else by its class.
_KINDS = {
    "0A000": (400, "UnsupportedOperationException"),
    "23505": (409, "AlreadyExistsException"),
    "25006": (403, "ForbiddenException"),
    "2BP01": (409, "ValidationException"),
    "3F000": (404, "NoSuchNamespaceException"),
    "42501": (403, "ForbiddenException"),
    "42710": (409, "AlreadyExistsException"),
    "42P01": (404, "NoSuchTableException"),
    "42P06": (409, "AlreadyExistsException"),
    "42P07": (409, "AlreadyExistsException"),
    # A lock that did not come free: nothing has happened, so the client may try again.
    "55P03": (409, "CommitFailedException"),
    "40": (409, "CommitFailedException"),
    **dict.fromkeys(("22", "23", "42", "54", "55", "58P01", "XX001"), (400, "BadRequestException")),
    **dict.fromkeys(("08", "53", "57", "58"), (503, "ServiceUnavailableException")),
}


def failure_of(error: psycopg.Error | LakeError) -> Failure:
    parts: tuple[str | None, ...]
    if isinstance(error, LakeError):
        parts = error.message, error.detail, error.hint
    elif error.sqlstate:
        parts = error.diag.message_primary, error.diag.message_detail, error.diag.message_hint
    elif isinstance(error, psycopg.DataError):
        return bad_request(str(error))
    else:
        return unavailable("the connection to Postgres was lost")
    state = error.sqlstate or ""
    status, kind = _KINDS.get(state) or _KINDS.get(state[:2], (500, "InternalServerError"))
    return Failure(status, kind, ": ".join(filter(None, parts)))
