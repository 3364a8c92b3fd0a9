"""What a superuser has set for URL prefixes, and what catalogs have vended for their tables."""

import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pglake.errors import LakeError, SqlState, invalid
from pglake.storage.saved_settings import SavedSettings
from pglake.storage.urls import is_within, redact, split_url

_EVERYWHERE = "endpoint anonymous"
_PRINCIPAL = "tenant_id client_id client_secret"
_AZURE = f"account_name account_key sas_token token {_PRINCIPAL} {_EVERYWHERE}"
_KEYS = "access_key_id secret_access_key"
_ROLE = "role_arn external_id sts_endpoint"
#: What a bucket asks of every client, whoever gave it its keys.
_DEMANDS = "sse sse_key requester_pays"
OPTIONS = {
    "s3": f"{_KEYS} session_token region url_style {_ROLE} {_DEMANDS} {_EVERYWHERE}",
    "r2": f"account_id {_KEYS} session_token endpoint",
    "gs": f"service_account_key token {_KEYS} region {_EVERYWHERE}",
    "az": _AZURE,
    "abfss": _AZURE,
    "http": "token",
    "https": "token",
}
#: The options that say where a store is, and are no secret.
PLACE = ("endpoint", "region", "url_style", "account_name", "account_id")

_NEEDS = {
    "access_key_id": "secret_access_key",
    "secret_access_key": "access_key_id",
    "session_token": "access_key_id",
    "sse_key": "sse",
    "external_id": "role_arn",
    "sts_endpoint": "role_arn",
    "client_secret": "tenant_id",
    "tenant_id": "client_id",
}
_ENDPOINT = r"https?://[\w.:\[\]-]+(/[\w./~-]*)?"
#: Most go into a header, and the client library panics at what does not fit in one.
_FORMS = {
    "endpoint": _ENDPOINT,
    "sts_endpoint": _ENDPOINT,
    "region": r"[\w-]+",
    "account_name": r"[a-z0-9]+",
    "url_style": "path|vhost",
    "account_id": r"[a-z0-9]+(\.[a-z]+)?",
    "sse": "s3|kms|dsse-kms|custom",
    "requester_pays": "true",
    "anonymous": "true",
    "service_account_key": r"(?s)\s*\{.*\}\s*",
}
#: By the value of `sse`: the form of `sse_key`, and a hint.
_SSE_KEYS = {
    "s3": ("", "It takes no key."),
    "custom": (r"[A-Za-z0-9+/]{43}=", "It takes a key of 32 bytes, in Base64."),
}

#: From the REST specification's S3SignRequest to its S3SignResponse.
Signer = Callable[[dict[str, Any]], dict[str, Any]]


class Credentials(NamedTuple):
    prefix: str
    #: Empty for the cloud's default chain.
    options: dict[str, str]
    #: Whether the endpoint came from somebody else than a superuser.
    guarded: bool = False
    signer: Signer | None = None


class VendedCredentials(NamedTuple):
    prefix: str
    options: dict[str, str]
    vendor: object
    #: Seconds since the epoch.
    renew_at: float
    renew: Callable[[], object]
    #: In place of keys.
    signer: Signer | None = None


def check_options(prefix: str, options: dict[str, str]) -> None:
    """No message repeats a value."""
    scheme = split_url(prefix)[0]
    if scheme not in OPTIONS or "://" not in prefix or redact(prefix) != prefix:
        hint = f"It begins with one of: {', '.join(f'{name}://' for name in OPTIONS)}."
        raise invalid(f'"{redact(prefix)}" is not a URL prefix', hint=hint)
    if scheme.startswith("http") and not split_url(prefix)[1]:
        raise invalid(f'"{prefix}" names no host')
    for name, value in options.items():
        if name not in OPTIONS[scheme].split():
            hint = f"Valid options are: {OPTIONS[scheme].replace(' ', ', ')}."
            raise invalid(f'option "{name}" does not apply to {scheme}://', hint=hint)
        if not re.fullmatch(_FORMS.get(name, "[!-~]([ -~]*[!-~])?"), value, re.ASCII):
            raise invalid(f'invalid value for option "{name}"')
        if name in _NEEDS and _NEEDS[name] not in options:
            raise invalid(f'option "{name}" needs option "{_NEEDS[name]}"')
    form, hint = _SSE_KEYS.get(options.get("sse", ""), (".*", ""))
    if not re.fullmatch(form, options.get("sse_key", "")):
        raise invalid('option "sse_key" does not suit option "sse"', hint=hint)


def _folders(url: str) -> list[str]:
    """The URL and every prefix of it, longest first, each in its usual spelling."""
    scheme, bucket, key = split_url(url)
    parts = f"{bucket}/{key}".rstrip("/").split("/")
    return [f"{scheme}://{'/'.join(parts[:count])}" for count in range(len(parts), -1, -1)]


class CredentialStore:
    def __init__(self, file: Path | None = None) -> None:
        self.saved = SavedSettings(file)
        self._lock = threading.Lock()
        self._vended: dict[str, VendedCredentials] = {}

    @property
    def by_prefix(self) -> dict[str, dict[str, str]]:
        return self.saved.by_kind["credentials"]

    @property
    def allowed(self) -> list[str]:
        return list(self.saved.by_kind["allowed"])

    def find(self, url: str) -> Credentials:
        """Those with the longest prefix."""
        folders, by_prefix, all_vended = _folders(url), self.by_prefix, self._vended
        prefix = next((folder for folder in folders if folder in by_prefix), "")
        own = by_prefix.get(prefix, {})
        vended_prefix = next((folder for folder in folders if folder in all_vended), "")
        if len(vended_prefix) <= len(prefix):
            return Credentials(prefix, own)
        vended = self._renewed(vended_prefix, all_vended[vended_prefix])
        options = vended.options
        place = {name: own[name] for name in PLACE if name in own}
        usual = own.get("endpoint") or os.environ.get("AWS_ENDPOINT_URL", "")
        elsewhere = options.get("endpoint", usual).rstrip("/") != usual.rstrip("/")
        if not (elsewhere or "sse" in options):
            place |= {name: own[name] for name in _DEMANDS.split() if name in own}
        return Credentials(vended_prefix, place | options, elsewhere, vended.signer)

    def is_vended(self, url: str) -> bool:
        """Whether `find` would give vended ones."""
        for folder in _folders(url) if self._vended else ():
            if folder in self.by_prefix or folder in self._vended:
                return folder not in self.by_prefix
        return False

    def _renewed(self, prefix: str, vended: VendedCredentials) -> VendedCredentials:
        """Those that cannot be renewed serve this once more."""
        if vended.renew_at < time.time():
            with suppress(LakeError):
                vended.renew()
            with self._lock:
                if self._vended.get(prefix) is vended:
                    self._vended = {p: other for p, other in self._vended.items() if p != prefix}
        return self._vended.get(prefix, vended)

    def add_vended(self, vended: VendedCredentials) -> None:
        """Those that are still good are kept, and with them the open connections."""
        check_options(vended.prefix, vended.options)
        prefix = _folders(vended.prefix)[0]
        with self._lock:
            old = self._vended.get(prefix)
            if old is None or old.vendor is not vended.vendor or old.renew_at < time.time():
                self._vended[prefix] = vended

    def allows(self, url: str) -> bool:
        return any(is_within(url, prefix) for prefix in self.allowed)

    def set(self, prefix: str, options: dict[str, str] | None) -> None:
        """None removes them."""
        check_options(prefix, options or {})
        prefix = _folders(prefix)[0]
        if options is None and prefix not in self.by_prefix:
            raise LakeError(SqlState.UNDEFINED_OBJECT, f'no credentials are set for "{prefix}"')
        self.saved.set("credentials", prefix, options)

    def allow(self, prefix: str, allowed: bool) -> None:
        if not prefix.startswith(("http://", "https://")):
            raise invalid(f'"{redact(prefix)}" does not begin with http:// or https://')
        check_options(prefix, {})
        prefix = _folders(prefix)[0]
        if not allowed and prefix not in self.allowed:
            raise LakeError(SqlState.UNDEFINED_OBJECT, f'"{prefix}" is not an allowed prefix')
        self.saved.set("allowed", prefix, {} if allowed else None)
