"""A client of any Iceberg REST catalog. Namespaces are named as in `namespace_names`."""

import re
import threading
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote, unquote
from uuid import uuid4

from cachetools import LRUCache

from pglake.errors import LakeError, SqlState
from pglake.iceberg.metadata import completed
from pglake.iceberg.properties import moved_folders
from pglake.iceberg.schemas import Json
from pglake.rest import namespace_names, remote_signing
from pglake.rest.client_session import CatalogError, Session, is_in_doubt, tolerating
from pglake.rest.vended_credentials import has_secret, renewal_time, table_config, vended_options
from pglake.storage import Storage, web
from pglake.storage.credentials import VendedCredentials
from pglake.storage.urls import is_within

__all__ = ["Catalog", "CatalogError", "tolerating"]

_DELEGATION = "X-Iceberg-Access-Delegation"
_KEYS, _SIGNING = "vended-credentials", "remote-signing"
_REMEMBERED = 10_000
_MOST_DOUBTS = 4


def _segment(name: str) -> str:
    if name in ("", ".", ".."):
        raise LakeError(SqlState.INVALID_PARAMETER_VALUE, f'"{name}" is not a name in a catalog')
    return quote(name, safe="")


def _places(metadata: Json) -> list[str]:
    location, moved = metadata["location"], moved_folders(metadata).values()
    return [location, *(folder for folder in moved if not is_within(folder, location))]


def _once(send: Callable[..., object], is_done: Callable[[], bool]) -> None:
    """For a request that must not be carried out twice."""
    for attempt in range(_MOST_DOUBTS):
        try:
            send(attempts=1)
            return
        except LakeError as error:
            is_throttled = isinstance(error, CatalogError) and error.status == 429
            if is_in_doubt(error) and is_done():
                return
            if not (is_in_doubt(error) or is_throttled) or attempt == _MOST_DOUBTS - 1:
                raise
        web.pause(attempt)


class Catalog:
    """`options` are those of a server and a user mapping. Safe to share between threads."""

    def __init__(
        self,
        name: str,
        options: dict[str, str],
        storage: Storage,
        is_our_place: Callable[[str], bool] = lambda _: False,
    ) -> None:
        """Vended credentials are not used for our own places, where they might allow too little."""
        self._is_our_place = lru_cache(_REMEMBERED)(is_our_place)
        self._storage, self._session = storage, Session(name, options, storage.web)
        self._request = self._session.request
        self._borrows = options.get("enable_vended_credentials") == "true"
        #: Databricks reads a table as if its position delete files were not there.
        self.reads_position_deletes = "/unity-catalog/" not in options["rest_endpoint"]
        self._lock = threading.Lock()
        self._found_levels: LRUCache[str, list[str]] = LRUCache(_REMEMBERED)
        #: By a table's URL: its own token, and the kind of access that it was last given with.
        self._tokens: LRUCache[str, str | None] = LRUCache(_REMEMBERED)
        self._delegations: LRUCache[str, str] = LRUCache(_REMEMBERED)

    @property
    def _separator(self) -> str:
        return unquote(self._session.config.get("namespace-separator", "%1F"))

    def _url_of(self, levels: list[str]) -> str:
        joined = quote(self._separator, safe="").join(map(_segment, levels))
        return self._session.url(f"namespaces/{joined}")

    def _status_of(self, levels: list[str]) -> int:
        try:
            self._request("GET", self._url_of(levels), f'find namespace "{".".join(levels)}"')
        except CatalogError as error:
            if error.status not in (400, 403, 404):
                raise
            return error.status
        return 200

    def _levels(self, namespace: str) -> list[str]:
        """Dots divide levels, unless the catalog has only a single level of this very name."""
        levels = namespace_names.levels_of(namespace)
        if len(levels) == 1 or ".".join(levels) != namespace:
            return levels
        with self._lock:
            if found := self._found_levels.get(namespace):
                return found
        if "" in levels or self._status_of(levels) in (400, 404):
            if self._status_of([namespace]) != 200:
                return levels
            levels = [namespace]
        with self._lock:
            return self._found_levels.setdefault(namespace, levels)

    def _namespace_url(self, namespace: str) -> str:
        return self._url_of(self._levels(namespace))

    def _table_url(self, namespace: str, name: str) -> str:
        return f"{self._namespace_url(namespace)}/tables/{_segment(name)}"

    def _pages(self, url: str, action: str, key: str, **query: str) -> Iterator[Any]:
        tokens = set()
        while True:
            page = self._request("GET", url, action, query=query)
            yield from page.get(key) or ()
            if not (token := page.get("next-page-token")) or token in tokens:
                return
            tokens.add(token)
            query["pageToken"] = token

    def namespaces(self, parent: tuple[str, ...] = ()) -> Iterator[str]:
        """At any depth."""
        url = self._session.url("namespaces")
        query = {"parent": self._separator.join(parent)} if parent else {}
        # A catalog with one level may refuse the question, or answer it with the top level.
        with tolerating(400 if parent else 0):
            for levels in self._pages(url, "list its namespaces", "namespaces", **query):
                if len(levels) > len(parent) and tuple(levels[: len(parent)]) == parent:
                    yield namespace_names.name_of(levels)
                    yield from self.namespaces(tuple(levels))

    def tables(self, namespace: str) -> list[str]:
        url, action = f"{self._namespace_url(namespace)}/tables", f'list namespace "{namespace}"'
        return [table["name"] for table in self._pages(url, action, "identifiers")]

    def load(self, namespace: str, name: str) -> tuple[str, Json]:
        """The URL of the table's metadata, and the metadata."""
        url = self._table_url(namespace, name)
        get = partial(self._request, "GET", url, f'load table "{namespace}.{name}"')
        loaded = self._load_with_access(url, get) if self._borrows else get()
        token = (loaded.get("config") or {}).get("token", "")
        with self._lock:
            self._tokens[url] = token if re.fullmatch("[!-~]+", token) else None
        metadata = completed(loaded["metadata"])
        for folder in _places(metadata) if self._borrows else ():
            self._borrow(url, folder, loaded, partial(self.load, namespace, name))
        return loaded["metadata-location"], metadata

    def _load_with_access(self, url: str, get: Callable[..., Json]) -> Json:
        """Some catalogs refuse a request that names both kinds of access, so they go in turn."""
        with self._lock:
            known = self._delegations.get(url)
        loaded, kind = get(headers={_DELEGATION: known or _KEYS}), known or _KEYS
        if not (known or self._gives_access(loaded)):
            with tolerating(400, 403, 406, 422, 501):
                if self._gives_access(signed := get(headers={_DELEGATION: _SIGNING})):
                    loaded, kind = signed, _SIGNING
        with self._lock:
            self._delegations[url] = kind
        return loaded

    def _gives_access(self, loaded: Json) -> bool:
        location = loaded["metadata"]["location"]
        config = table_config(self._session.config, loaded, location)
        has_keys = has_secret(vended_options(config, location))
        return has_keys or remote_signing.is_enabled(config, loaded, location)

    def _token(self, url: str) -> str | None:
        with self._lock:
            return self._tokens.get(url)

    def _borrow(self, url: str, folder: str, loaded: Json, renew: Callable[[], object]) -> None:
        config = table_config(self._session.config, loaded, folder)
        options, signer = vended_options(config, folder), None
        if not has_secret(options):
            if not remote_signing.is_enabled(config, loaded, folder):
                return
            signer = remote_signing.Signer(self._session, url, config, loaded, self._token(url))
        if not self._is_our_place(folder):
            vended = VendedCredentials(folder, options, self, renewal_time(config), renew, signer)
            self._storage.credentials.add_vended(vended)

    def _exists(self, url: str) -> bool:
        with tolerating(404):
            self._request("GET", url, "say what became of a request")
            return True
        return False

    def add_namespace(self, namespace: str) -> None:
        """Unless it exists."""
        self._add_namespace(self._levels(namespace))

    def _add_namespace(self, levels: list[str]) -> None:
        name = ".".join(levels)
        with tolerating(404):
            self._request("GET", self._url_of(levels), f'find namespace "{name}"')
            return
        if len(levels) > 1:
            self._add_namespace(levels[:-1])
        url, body = self._session.url("namespaces"), {"namespace": levels, "properties": {}}
        with tolerating(409):
            self._request("POST", url, f'create namespace "{name}"', body)

    def create(self, namespace: str, name: str, described: Json) -> None:
        url, action = self._namespace_url(namespace), f'create table "{namespace}.{name}"'
        body = {"name": name, "stage-create": False, **described}
        try:
            _once(
                partial(self._request, "POST", f"{url}/tables", action, body),
                partial(self._exists, self._table_url(namespace, name)),
            )
        except CatalogError as error:
            # Glue chooses no location, and others take none that they have not chosen.
            if "location" in described or not error.objects_to("location"):
                raise
            properties = self._request("GET", url, action).get("properties") or {}
            if not (folder := properties.get("location") or properties.get("locationUri")):
                error.hint = "Give the table the option location, or its server location_prefix."
                raise
            leaf = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)
            location = f"{folder.rstrip('/')}/{leaf}-{uuid4().hex[:12]}"
            self.create(namespace, name, described | {"location": location})

    def commit(self, namespace: str, name: str, requires: list[Json], updates: list[Json]) -> None:
        """Sent once. After any error but a 4xx, the catalog may have taken it."""
        identifier = {"namespace": self._levels(namespace), "name": name}
        body = {"identifier": identifier, "requirements": requires, "updates": updates}
        url, action = self._table_url(namespace, name), f'commit to table "{namespace}.{name}"'
        self._request("POST", url, action, body, token=self._token(url), attempts=1)

    def drop(self, namespace: str, name: str, *, may_purge: bool = False) -> bool:
        """True if the catalog deletes the files as well, as S3 Tables insists on."""
        url, action = self._table_url(namespace, name), f'drop table "{namespace}.{name}"'

        def send(purge: str) -> None:
            request = partial(self._request, "DELETE", url, action, query={"purgeRequested": purge})
            _once(request, lambda: not self._exists(url))

        try:
            send("false")
        except CatalogError as error:
            if not (may_purge and error.objects_to("purge")):
                raise
            send("true")
            return True
        return False
