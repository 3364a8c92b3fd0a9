"""The names of the files that we write. They tell a sweep the table, database and transaction."""

import re
import secrets
from typing import NamedTuple
from uuid import uuid4

from pglake.protocol import Definition

#: Trino takes only hex digits and hyphens in the name of a metadata file.
STEM = r"(?P<table>[0-9a-f]{8})-(?P<owner>[0-9a-f]{12}-\d+)-(?P<xid>\d+)"
_NAME = re.compile(
    r"(?:data|metadata)/(?:snap-|_history-|\d{5,}-)?"
    + STEM
    + r"-[0-9a-f]{12}(?:-deletes)?\.(?:parquet|puffin|avro|metadata\.json|json\.gz)"
    + r"(?:\.\w+\.tmp|\.dropped|\.failed)?"
)
#: Added to the last version of a dropped table, it names an empty file.
DROPPED = ".dropped"
#: Likewise for a version that was never committed.
FAILED = ".failed"


class Origin(NamedTuple):
    """A request's "origin"."""

    #: "<instance>-<database OID>". A copy of a cluster is another instance.
    owner: str
    xid: int

    @classmethod
    def parse(cls, writer: str) -> "Origin":
        owner, _, xid = writer.rpartition("-")
        return cls(owner, int(xid))


def instance_of(owner: str) -> str:
    return owner.partition("-")[0]


class FileNames:
    def __init__(self, definition: Definition, writer: str) -> None:
        self._location = definition["location"]
        self._stem = f"{definition['uuid'][:8]}-{writer}"

    def _new(self, prefix: str, suffix: str) -> str:
        return f"{self._location}/{prefix}{self._stem}-{secrets.token_hex(6)}{suffix}"

    def data(self) -> str:
        return self._new("data/", ".parquet")

    def deletes(self) -> str:
        return self._new("data/", "-deletes.parquet")

    def vector(self) -> str:
        return self._new("data/", "-deletes.puffin")

    def manifest(self) -> str:
        return self._new("metadata/", ".avro")

    def manifest_list(self) -> str:
        return self._new("metadata/snap-", ".avro")

    def history(self) -> str:
        """Without its folder. Spark's removal of orphan files spares names that begin so."""
        return self._new("_history-", ".json.gz").rpartition("/")[2]

    def metadata(self, previous: str | None) -> str:
        """Numbered, as other engines expect."""
        return self._new(f"metadata/{version_number(previous or '') + 1:05}-", ".metadata.json")


class AttachedNames(FileNames):
    """For a table of another catalog. Some of their stores take only the usual forms of name."""

    def __init__(self, definition: Definition) -> None:
        self._location, self._stem = definition["location"], definition["uuid"][:8]
        self._moved = definition.get("folders", {})

    def _new(self, prefix: str, suffix: str) -> str:
        folder, _, start = prefix.partition("/")
        folder = self._moved.get(folder, f"{self._location}/{folder}")
        return f"{folder}/{start}{self._stem}{str(uuid4())[8:]}{suffix}"

    def manifest(self) -> str:
        return self._new("metadata/", "-m0.avro")

    def manifest_list(self) -> str:
        return self._new("metadata/snap-0-0-", ".avro")


def is_inside(url: str, location: str) -> bool:
    """In one of the two folders that are a table's alone."""
    folders = f"{location}/data/", f"{location}/metadata/"
    return url.startswith(folders) and ".." not in url.split("/")


def version_number(url: str) -> int:
    """Of a metadata file, or -1."""
    number = re.search(r"/(?:(\d+)-[^/]*|v(\d+)\.[^/]*)$", url)
    return int(number[1] or number[2]) if number else -1


def owner_of(url: str) -> str | None:
    """The database that wrote a file, for whichever table."""
    name = _NAME.fullmatch("/".join(url.split("/")[-2:]))
    return name["owner"] if name else None


def is_ours(url: str) -> bool:
    """Whether pglake wrote a file, for whichever table."""
    return owner_of(url) is not None


def origin(url: str, location: str, uuid: str) -> Origin | None:
    """Who wrote a file, if its place and name show that it was written for this table."""
    name = _NAME.fullmatch(url, len(location) + 1) if url.startswith(f"{location}/") else None
    return Origin(name["owner"], int(name["xid"])) if name and name["table"] == uuid[:8] else None
