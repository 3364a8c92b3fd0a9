"""Credentials for AWS: given keys or the default chain, and then perhaps a role."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from pglake.errors import LakeError, SqlState

#: By the values of the option `sse`, which are those of Iceberg's `s3.sse.type`.
ENCRYPTIONS = {"s3": "AES256", "kms": "aws:kms", "dsse-kms": "aws:kms:dsse", "custom": "sse-c"}

_RENEW_EARLY = timedelta(minutes=5)
#: Stores such as MinIO narrow the caller's own rights, and ignore the role that they require.
_ANY_ROLE = "arn:aws:iam::000000000000:role/pglake"


def session(options: dict[str, str]) -> Any:
    # Imported here because boto3 takes a quarter of a second to load.
    import boto3
    from botocore.exceptions import BotoCoreError

    keys = (options.get(name) for name in ("access_key_id", "secret_access_key", "session_token"))
    try:
        found = boto3.Session(*keys, region_name=options.get("region"))
        if found.get_credentials():
            return found
    except BotoCoreError:
        pass
    raise LakeError(
        SqlState.INSUFFICIENT_PRIVILEGE,
        "no credentials for AWS were found",
        hint="Call lake.set_credentials(), or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
        "AWS_PROFILE, in the environment of the Postgres server.",
    )


@lru_cache(16)
def token_service(options: frozenset[tuple[str, str]], endpoint: str | None) -> Any:
    from botocore.config import Config

    found = session(dict(options))
    config = Config(connect_timeout=3, read_timeout=10, retries={"max_attempts": 2})
    region = found.region_name or os.environ.get("AWS_REGION") or "us-east-1"
    return found.client("sts", region, endpoint_url=endpoint, config=config)


def assume_role(service: Any, options: dict[str, str], **more: Any) -> dict[str, Any]:
    """The answer's "Credentials"."""
    external = {"ExternalId": options["external_id"]} if "external_id" in options else {}
    role = options.get("role_arn", _ANY_ROLE)
    return dict(service.assume_role(RoleArn=role, **external, **more)["Credentials"])


@contextmanager
def failing_as(error_for: Callable[[str], LakeError]) -> Iterator[None]:
    """`error_for` gets only the code of an answer, whose text can quote keys."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError, KeyError) as error:
        code = error.response["Error"].get("Code") if isinstance(error, ClientError) else None
        raise error_for(code or type(error).__name__) from None


def _not_renewed(cause: str) -> LakeError:
    return LakeError(
        SqlState.INSUFFICIENT_PRIVILEGE,
        "could not get temporary credentials from AWS",
        detail=f"The cause was {cause}.",
        hint="Check the role, its external id, and the credentials that assume it.",
    )


class Keys:
    """Calling it gives obstore's S3Credential, renewed before it expires."""

    def __init__(self, options: dict[str, str]) -> None:
        self._options, self._session = options, session(options)
        self.region: str | None = os.environ.get("AWS_REGION") or self._session.region_name
        self._current: dict[str, Any] = {}
        self()

    def __call__(self) -> Any:
        if not self._current or self._current["expires_at"] - _RENEW_EARLY < datetime.now(UTC):
            with failing_as(_not_renewed):
                keys = self._assumed() if "role_arn" in self._options else self._own()
            names = ("access_key_id", "secret_access_key", "token", "expires_at")
            self._current = dict(zip(names, keys, strict=True))
        return self._current

    def _own(self) -> tuple[Any, ...]:
        keys = self._session.get_credentials().get_frozen_credentials()
        # boto3 renews credentials at least ten minutes before they expire.
        expires = datetime.now(UTC) + timedelta(minutes=9)
        return keys.access_key, keys.secret_key, keys.token, expires

    def _assumed(self) -> tuple[Any, ...]:
        options = self._options
        service = token_service(frozenset(options.items()), options.get("sts_endpoint"))
        keys = assume_role(service, options, RoleSessionName="pglake")
        expires = keys["Expiration"].astimezone(UTC)
        return keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"], expires


def region_in_environment() -> str | None:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")


def keys_for(options: dict[str, str]) -> Callable[[], Any]:
    """Not `Keys` for those in the environment, which obstore finds by itself and without boto3."""
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    key, secret, token = map(os.environ.get, names)
    if not (key and secret) or {"access_key_id", "role_arn"} & {*options}:
        return Keys(options)
    return lambda: {"access_key_id": key, "secret_access_key": secret, "token": token}
