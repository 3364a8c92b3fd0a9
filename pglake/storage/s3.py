"""How a bucket on S3 is reached: the AWS_* variables, and else boto3's default chain."""

import os
from datetime import timedelta
from typing import Any

from obstore.store import S3Store

from pglake.errors import LakeError, SqlState

# A store that is down fails a statement in seconds, and a slow transfer is left to finish.
_LIMITS: dict[str, Any] = {
    "retry_config": {
        "max_retries": 5,
        "retry_timeout": timedelta(seconds=8),
        "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=1)},
    },
    "client_options": {
        "allow_http": True,
        "connect_timeout": timedelta(seconds=3),
        "read_timeout": timedelta(seconds=30),
        "timeout": timedelta(minutes=10),
    },
}


def _default_chain() -> Any:
    # Imported here because boto3 takes a quarter of a second to load.
    from botocore.exceptions import BotoCoreError
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        # boto3 renews credentials at least ten minutes before they expire.
        return Boto3CredentialProvider(ttl=timedelta(minutes=9))
    except (BotoCoreError, ValueError):
        raise LakeError(
            SqlState.INSUFFICIENT_PRIVILEGE,
            "no credentials for S3 were found",
            hint="Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, in the "
            "environment of the Postgres server.",
        ) from None


def open_s3(bucket: str) -> S3Store:
    has_keys = os.environ.get("AWS_ACCESS_KEY_ID") and os.environ.get("AWS_SECRET_ACCESS_KEY")
    return S3Store(bucket, credential_provider=None if has_keys else _default_chain(), **_LIMITS)
