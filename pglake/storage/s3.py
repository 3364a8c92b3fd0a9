"""A bucket with S3's protocol. It follows the bucket's region."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from obstore.store import S3Store

from pglake.storage import aws
from pglake.storage.buckets import Bucket, Failure, Item
from pglake.storage.credentials import Signer
from pglake.storage.obstore_bucket import ObstoreBucket
from pglake.storage.odd_keys import WithOddKeys

_Result = TypeVar("_Result")


def _config(name: str, options: dict[str, str]) -> dict[str, Any]:
    """Options under obstore's names."""
    config: dict[str, Any] = {"region": options["region"]}
    endpoint = options.get("endpoint", "").rstrip("/")
    if endpoint:
        if options.get("url_style") == "vhost":
            endpoint = endpoint.replace("://", f"://{name}.", 1)
        # The second outranks the first, also when it comes from the environment.
        config |= {"endpoint": endpoint, "aws_endpoint_url_s3": endpoint}
    if "url_style" in options:
        config["virtual_hosted_style_request"] = options["url_style"] == "vhost"
    if kind := options.get("sse"):
        config["server_side_encryption"] = aws.ENCRYPTIONS[kind]
    if key := options.get("sse_key"):
        config["sse_customer_key_base64" if kind == "custom" else "sse_kms_key_id"] = key
    flags = {"requester_pays": "request_payer", "anonymous": "skip_signature"}
    return config | {theirs: True for ours, theirs in flags.items() if ours in options}


class S3Bucket:
    def __init__(
        self,
        name: str,
        options: dict[str, str],
        signer: Signer | None,
        *,
        is_guarded: bool,
        **config: Any,
    ) -> None:
        self._name, self._options, self._config = name, options, config
        self._signer, self._is_guarded = signer, is_guarded
        self._keys = None if signer or "anonymous" in options else aws.keys_for(options)
        usual = getattr(self._keys, "region", None) or aws.region_in_environment()
        self.region: str = options.get("region") or usual or "us-east-1"
        self._client, self._general = cache(self._open), cache(self._open_general)
        self._client(self.region)

    def _options_in(self, region: str) -> dict[str, str]:
        place = {"region": region}
        # obstore knows only amazonaws.com.
        if region.startswith("cn-") and "AWS_ENDPOINT_URL" not in os.environ:
            return {"endpoint": f"https://s3.{region}.amazonaws.com.cn"} | self._options | place
        return self._options | place

    def _open(self, region: str) -> Bucket:
        general: Callable[[], Bucket] = partial(self._general, region)
        if self._signer:
            return general()
        config = _config(self._name, self._options_in(region)) | self._config
        if isinstance(self._keys, aws.Keys):
            config["credential_provider"] = self._keys
        quick = ObstoreBucket(partial(S3Store, self._name, **config), is_guarded=self._is_guarded)
        return WithOddKeys(quick, general)

    def _open_general(self, region: str) -> Any:
        # Imported here because boto3 takes a quarter of a second to load.
        from pglake.storage.boto_bucket import BotoBucket

        options = self._options_in(region)
        return BotoBucket(
            self._name, options, self._keys, self._signer, is_guarded=self._is_guarded
        )

    def _has_moved(self, failure: Failure, tried: str) -> bool:
        if failure.may_be_region and self.region == tried:
            self.region = self._general(tried).region() or tried
        return failure.may_be_region and self.region != tried

    def _send(self, request: Callable[[Bucket], _Result]) -> _Result:
        tried = self.region
        try:
            return request(self._client(tried))
        except Failure as failure:
            if not self._has_moved(failure, tried):
                raise
        return request(self._client(self.region))

    def read(self, key: str, start: int, end: int, etag: str | None) -> bytes:
        return self._send(lambda client: client.read(key, start, end, etag))

    def read_whole(self, key: str, limit: float) -> bytes | Item:
        return self._send(lambda client: client.read_whole(key, limit))

    def head(self, key: str) -> Item:
        return self._send(lambda client: client.head(key))

    def write(self, key: str, content: bytes | Path, size: int) -> None:
        self._send(lambda client: client.write(key, content, size))

    def list(self, folder: str, deep: bool) -> Iterator[Item]:
        """It may begin again, and repeat what it has given."""
        tried = self.region
        try:
            yield from self._client(tried).list(folder, deep)
        except Failure as failure:
            if not self._has_moved(failure, tried):
                raise
            yield from self._client(self.region).list(folder, deep)

    def delete(self, keys: Sequence[str]) -> None:
        self._send(lambda client: client.delete(keys))
