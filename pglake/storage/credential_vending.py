"""Short-lived keys for one table's files on S3, from the store's token service."""

import json
import os
import re
from contextlib import suppress
from typing import Any, TypedDict

from pglake.errors import LakeError, SqlState
from pglake.storage import Storage, aws
from pglake.storage.urls import split_url

LIFE_SECONDS = 3600
_LONGEST_POLICY = 2048
_WRITING = ["s3:PutObject", "s3:AbortMultipartUpload"]


class Rights(TypedDict):
    """Besides reading."""

    write: bool
    delete: bool


def refusal(location: str, detail: str) -> LakeError:
    message = f'no credentials can be vended for "{location}"'
    return LakeError(SqlState.OBJECT_NOT_IN_PREREQUISITE_STATE, message, detail=detail)


def _policies(
    location: str, rights: Rights, protected: str | None, options: dict[str, str]
) -> list[str]:
    """The best first. One that is too long for the token service does without listing."""
    _, bucket, key = split_url(location)
    on_aws = re.match(r"arn:(aws[a-z-]*):", options.get("role_arn", ""))
    root = f"arn:{on_aws[1] if on_aws else 'aws'}:s3:::{bucket}"
    # Not the whole folder, since another table may lie inside it.
    files = [f"{key}/{name}/*".lstrip("/") for name in ("data", "metadata")]
    actions = ["s3:GetObject", *_WRITING * rights["write"], *["s3:DeleteObject"] * rights["delete"]]
    statements: list[dict[str, Any]] = [
        {"Effect": "Allow", "Action": actions, "Resource": [f"{root}/{each}" for each in files]}
    ]
    if protected and rights["write"]:
        changing = ["s3:PutObject", "s3:DeleteObject"]
        statements.append(
            {"Effect": "Deny", "Action": changing, "Resource": f"{root}/*{protected}"}
        )
    endpoint = options.get("endpoint")
    if on_aws and (not endpoint or ".amazonaws.com" in endpoint):
        # A bucket can have a key by default. The role's own policy says which keys it may use.
        using = ["kms:Decrypt", *["kms:GenerateDataKey"] * rights["write"]]
        by_s3 = {"StringLike": {"kms:ViaService": "s3.*"}}
        statements.append({"Effect": "Allow", "Action": using, "Resource": "*", "Condition": by_s3})
    within = {"StringLike": {"s3:prefix": files}}
    listing = {"Effect": "Allow", "Action": "s3:ListBucket", "Resource": root, "Condition": within}
    policies = (
        json.dumps({"Version": "2012-10-17", "Statement": each}, separators=(",", ":"))
        for each in ([*statements, listing], statements)
    )
    return [policy for policy in policies if len(policy) <= _LONGEST_POLICY]


def _assume_role(service: Any, options: dict[str, str], policies: list[str]) -> dict[str, Any]:
    """Empty if no policy fits. The limit on its compressed size can be learned only by trying."""
    for policy in policies:
        with suppress(service.exceptions.PackedPolicyTooLargeException):
            session = {"RoleSessionName": "pglake-rest", "DurationSeconds": LIFE_SECONDS}
            return aws.assume_role(service, options, Policy=policy, **session)
    return {}


def vend(
    storage: Storage, location: str, rights: Rights, protected: str | None = None
) -> dict[str, str] | None:
    """As the properties of an Iceberg client. None for a store that is not S3, or needs no keys.

    Files whose names match the pattern `protected` can only be read.
    """
    if split_url(location)[0] != "s3":
        return None
    prefix, options, *_ = storage.credentials.find(location)
    if "anonymous" in options:
        return None
    if prefix and prefix not in storage.credentials.by_prefix:
        raise refusal(location, "Its credentials are themselves vended, by another catalog.")
    if re.search(r"[*?$]", location):
        raise refusal(location, "In a policy, *, ? and $ would match other folders too.")
    if options.get("sse") == "custom":
        raise refusal(location, "Its encryption key would open other tables too.")
    endpoint = options.get("endpoint") or os.environ.get("AWS_ENDPOINT_URL")
    if not (endpoint or "role_arn" in options):
        raise refusal(location, "On AWS that takes a role: give lake.set_credentials a role_arn.")
    # A role is assumed where the sidecar assumes it.
    at = options.get("sts_endpoint") if "role_arn" in options else endpoint
    failure = "The store's token service failed with {}.".format
    with aws.failing_as(lambda cause: refusal(location, failure(cause))):
        service = aws.token_service(frozenset(options.items()), at)
        place = {"endpoint": endpoint} if endpoint else {}
        keys = _assume_role(
            service, options, _policies(location, rights, protected, options | place)
        )
    if not keys:
        raise refusal(location, "It is too long for a policy of the store's token service.")
    region = storage.region(location) or service.meta.region_name
    properties = {
        "s3.access-key-id": keys["AccessKeyId"],
        "s3.secret-access-key": keys["SecretAccessKey"],
        "s3.session-token": keys["SessionToken"],
        "s3.session-token-expires-at-ms": str(int(keys["Expiration"].timestamp() * 1000)),
        "s3.region": region,
        "client.region": region,
    }
    names = {"sse": "s3.sse.type", "sse_key": "s3.sse.key"}
    properties |= {theirs: options[ours] for ours, theirs in names.items() if ours in options}
    if endpoint:
        by_path = str(options.get("url_style") != "vhost").lower()
        properties |= {"s3.endpoint": endpoint, "s3.path-style-access": by_path}
    return properties
