"""The files that a table's clone has in the folders of other tables, its lenders.

The clone lists them in its own `holds/` folder, where no vended key reaches. The list shrinks and
goes as the clone's own files do, so it lasts while any copy or backup of the database may need
them. A note in each lender's `holds/` folder names the list, and what was lent at first. The lender
deletes nothing that both have.
"""

import gzip
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import orjson

from pglake.errors import LakeError, SqlState
from pglake.protocol import Definition
from pglake.storage import Storage

LIST, _NOTE = ".borrowed", ".lent"

#: By the lender's location, canonical URLs.
Borrowed = dict[str, list[str]]

_changing = threading.Lock()


class Loan(NamedTuple):
    #: Of the clone.
    location: str
    #: None if the list cannot be read now.
    urls: frozenset[str] | None


def _read(url: str, storage: Storage) -> dict[str, Any]:
    try:
        return dict(orjson.loads(gzip.decompress(storage.get(url))))
    except LakeError as error:
        if error.sqlstate != SqlState.UNDEFINED_FILE:
            raise
        return {}
    except (EOFError, OSError, ValueError) as error:
        raise LakeError(SqlState.DATA_CORRUPTED, f'"{url}" is damaged') from error


def _write(url: str, contents: dict[str, Any], storage: Storage) -> None:
    if contents := {key: value for key, value in contents.items() if value}:
        storage.put(url, gzip.compress(orjson.dumps(contents), 1))
    else:
        storage.delete([url])


def _note_of(list_url: str, lender: str) -> str:
    return f"{lender}/holds/{list_url.rpartition('/')[2].removesuffix(LIST)}{_NOTE}"


def borrow(clone: Definition, writer: str, borrowed: Borrowed, storage: Storage) -> None:
    """The list comes first: a note without one is taken to be left over."""
    url = f"{clone['location']}/holds/{clone['uuid'][:8]}-{writer}{LIST}"
    _write(url, borrowed, storage)
    for lender, urls in borrowed.items():
        _write(_note_of(url, lender), {"list": url, "urls": urls}, storage)


def lenders_of(location: str, storage: Storage) -> dict[str, str]:
    """By each file that the table there has borrowed. A list may be older than the table."""
    found: dict[str, str] = {}
    for url in (file.url for file in storage.list(f"{location}/holds/") if file.url.endswith(LIST)):
        for lender, urls in _read(url, storage).items():
            note = _read(_note_of(url, lender), storage)
            lent = set(note["urls"]).intersection(urls) if note.get("list") == url else ()
            found |= {each: lender for each in lent if each.startswith(f"{lender}/")}
    return found


def give_back(list_url: str, urls: set[str], storage: Storage) -> None:
    with _changing:
        borrowed = _read(list_url, storage)
        left = {at: [url for url in its if url not in urls] for at, its in borrowed.items()}
        if left != borrowed:
            _write(list_url, left, storage)


def loans(location: str, holds: Iterable[str], storage: Storage) -> list[Loan]:
    """Of a lender, given what its `holds/` folder has. Notes that have run out are deleted."""
    found = []
    for note in (url for url in holds if url.endswith(_NOTE)):
        list_url = note
        try:
            list_url = _read(note, storage).get("list", note)
            urls = frozenset(_read(list_url, storage).get(location, ()))
        except LakeError:
            urls = None
        if urls == frozenset():
            storage.delete([note])
        else:
            found.append(Loan(list_url.rpartition("/holds/")[0], urls))
    return found
