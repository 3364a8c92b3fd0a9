"""Credentials for AWS: given keys or the default chain, and then perhaps a role."""

import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from pglake.errors import LakeError, SqlState

_RENEW_EARLY = timedelta(minutes=5)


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


class Keys:
    """Calling it gives obstore's S3Credential, renewed before it expires."""

    def __init__(self, options: dict[str, str]) -> None:
        self._options, self._session = options, session(options)
        self.region: str | None = os.environ.get("AWS_REGION") or self._session.region_name
        self._current: dict[str, Any] = {}
        self()

    def __call__(self) -> Any:
        if not self._current or self._current["expires_at"] - _RENEW_EARLY < datetime.now(UTC):
            self._current = self._renew(self._assume if "role_arn" in self._options else self._own)
        return self._current

    @staticmethod
    def _renew(fetch: Callable[[], tuple[Any, ...]]) -> dict[str, Any]:
        from botocore.exceptions import BotoCoreError, ClientError

        names = ("access_key_id", "secret_access_key", "token", "expires_at")
        try:
            return dict(zip(names, fetch(), strict=True))
        except (BotoCoreError, ClientError) as error:
            code = error.response["Error"].get("Code") if isinstance(error, ClientError) else None
            raise LakeError(
                SqlState.INSUFFICIENT_PRIVILEGE,
                "could not get temporary credentials from AWS",
                detail=f"The cause was {code or type(error).__name__}.",
                hint="Check the role, its external id, and the credentials that assume it.",
            ) from None

    def _own(self) -> tuple[Any, ...]:
        keys = self._session.get_credentials().get_frozen_credentials()
        # boto3 renews credentials at least ten minutes before they expire.
        expires = datetime.now(UTC) + timedelta(minutes=9)
        return keys.access_key, keys.secret_key, keys.token, expires

    def _assume(self) -> tuple[Any, ...]:
        options = self._options
        endpoint = options.get("sts_endpoint")
        sts = self._session.client("sts", options.get("region", self.region), endpoint_url=endpoint)
        external = {"ExternalId": options["external_id"]} if "external_id" in options else {}
        role = sts.assume_role(RoleArn=options["role_arn"], RoleSessionName="pglake", **external)
        keys = role["Credentials"]
        expires = keys["Expiration"].astimezone(UTC)
        return keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"], expires
