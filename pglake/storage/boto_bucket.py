"""An S3 bucket through boto3, for what obstore cannot do: odd keys, and remote signing."""

import io
import re
import threading
from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import boto3
from boto3.s3.transfer import TransferConfig
from botocore import UNSIGNED, exceptions
from botocore.auth import S3SigV4Auth
from botocore.config import Config
from botocore.credentials import Credentials

from pglake.errors import LakeError, SqlState
from pglake.storage import addresses, aws, guard
from pglake.storage.buckets import PARALLEL_PARTS, Cause, Failure, Item, part_size
from pglake.storage.credentials import Signer
from pglake.storage.odd_keys import checked

_CONNECTIONS = 32
_ATTEMPTS = 3
_creating = threading.Lock()
_session = cache(boto3.Session)


@contextmanager
def _failing() -> Iterator[None]:
    try:
        yield
    except exceptions.ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        code, message = (error.response["Error"].get(name) or "" for name in ("Code", "Message"))
        if message == addresses.REFUSED:
            raise Failure(Cause.REFUSED_ADDRESS) from None
        if message == guard.UNREACHABLE:
            raise Failure(Cause.NO_CONNECTION) from None
        raise Failure(Cause.ANSWER, status, code if code.isalpha() else "") from None
    except exceptions.ParamValidationError:
        raise Failure(Cause.ODD_KEY) from None
    except exceptions.BotoCoreError:
        raise Failure(Cause.NO_CONNECTION) from None


def _sign_remotely(signer: Signer, region: str, request: Any) -> None:
    signed = re.compile("x-amz-|content-md5", re.IGNORECASE)
    headers = {name: [value] for name, value in request.headers.items() if signed.match(name)}
    answer = signer(
        {"region": region, "uri": request.url, "method": request.method, "headers": headers}
    )
    try:
        if urlsplit(answer["uri"])[:2] != urlsplit(request.url)[:2]:
            raise ValueError
        request.url = answer["uri"]
        for name, values in answer["headers"].items():
            del request.headers[name]
            request.headers[name] = ", ".join(values)
    except (KeyError, TypeError, ValueError, AttributeError):
        message = "the catalog did not sign the request that it was given"
        raise LakeError(SqlState.PROTOCOL_VIOLATION, message) from None


def _encryption(options: dict[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments for reading an object, and for writing one."""
    kind, key = options.get("sse"), options.get("sse_key")
    if kind == "custom":
        both = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": b64decode(key or "")}
        return both, both
    writing = {"ServerSideEncryption": aws.ENCRYPTIONS[kind]} if kind else {}
    return {}, writing | ({"SSEKMSKeyId": key} if key else {})


class BotoBucket:
    def __init__(
        self,
        name: str,
        options: dict[str, str],
        keys: Callable[[], Any] | None,
        signer: Signer | None,
        *,
        is_guarded: bool,
    ) -> None:
        """With neither keys nor a signer, its requests are anonymous."""
        self._name, self._keys, self._signer = name, keys, signer
        self._region = options["region"]
        self._paying = {"RequestPayer": "requester"} if "requester_pays" in options else {}
        self._reading, self._writing = (each | self._paying for each in _encryption(options))
        config = Config(
            signature_version=UNSIGNED,
            s3={"addressing_style": "virtual" if options.get("url_style") == "vhost" else "path"},
            proxies=dict.fromkeys(("http", "https"), guard.proxy_url()) if is_guarded else None,
            connect_timeout=3,
            read_timeout=guard.SILENCE_SECONDS,
            retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
            max_pool_connections=_CONNECTIONS,
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        # The dummy keys keep it from looking for its own.
        place = {"region_name": self._region, "endpoint_url": options.get("endpoint")}
        unused = {"aws_access_key_id": "unused", "aws_secret_access_key": "unused"}
        with _creating:
            self._client = _session().client("s3", config=config, **place, **unused)
        self._client.meta.events.register_last("request-created.s3", self._sign)

    def _sign(self, request: Any, **_: Any) -> None:
        if self._signer:
            _sign_remotely(self._signer, self._region, request)
        elif keys := self._keys and self._keys():
            found = Credentials(keys["access_key_id"], keys["secret_access_key"], keys["token"])
            S3SigV4Auth(found, "s3", self._region).add_auth(request)

    def _object(self, key: str) -> dict[str, str]:
        return {"Bucket": self._name, "Key": checked(key)}

    def region(self) -> str | None:
        """Where the bucket is. S3 says that even when it denies access."""
        with _failing():
            try:
                answer = self._client.head_bucket(Bucket=self._name)
            except exceptions.ClientError as error:
                answer = error.response
        found: str = answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", "")
        return found if re.fullmatch(r"[a-z0-9-]+", found) else None

    def _get(self, key: str, limit: float, **more: str) -> Any:
        def attempt() -> bytes | Item:
            answer = self._client.get_object(**self._object(key), **self._reading, **more)
            with answer["Body"]:
                if (size := answer["ContentLength"]) <= limit:
                    return bytes(answer["Body"].read())
            return Item(key, size, answer["LastModified"].timestamp(), answer.get("ETag"))

        with _failing():
            for _ in range(_ATTEMPTS - 1):
                with suppress(exceptions.ResponseStreamingError, exceptions.IncompleteReadError):
                    return attempt()
            return attempt()

    def read(self, key: str, start: int, end: int, etag: str | None) -> bytes:
        version = {"IfMatch": etag} if etag else {}
        found = self._get(key, end - start, Range=f"bytes={start}-{end - 1}", **version)
        if not isinstance(found, bytes):
            raise Failure(Cause.ANSWER)
        return found

    def read_whole(self, key: str, limit: float) -> bytes | Item:
        found: bytes | Item = self._get(key, limit)
        return found

    def head(self, key: str) -> Item:
        with _failing():
            found = self._client.head_object(**self._object(key), **self._reading)
        return Item(key, found["ContentLength"], found["LastModified"].timestamp(), found["ETag"])

    def write(self, key: str, content: bytes | Path, size: int) -> None:
        part = part_size(size)
        config = TransferConfig(part, PARALLEL_PARTS, part, use_threads=size > part)
        config.max_in_memory_upload_chunks = PARALLEL_PARTS
        source = io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")
        with _failing(), source:
            self._client.upload_fileobj(
                source, **self._object(key), ExtraArgs=dict(self._writing), Config=config
            )

    def list(self, folder: str, deep: bool) -> Iterator[Item]:
        where = {"Prefix": folder and f"{folder}/"} | ({} if deep else {"Delimiter": "/"})
        with _failing():
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._name, **where, **self._paying):
                for each in page.get("Contents", ()):
                    # Consoles mark a folder with an empty object.
                    if not each["Key"].endswith("/"):
                        modified = each["LastModified"].timestamp()
                        yield Item(each["Key"], each["Size"], modified, each.get("ETag"))

    def delete(self, keys: Sequence[str]) -> None:
        """Each by itself, since stores and signers disagree about the request for many."""

        def delete(key: str) -> None:
            self._client.delete_object(**self._object(key), **self._paying)

        with _failing(), ThreadPoolExecutor(_CONNECTIONS, "delete") as pool:
            [*pool.map(delete, keys)]
