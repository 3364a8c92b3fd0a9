"""Spares a query that comes again with other constants most of its translation."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import NamedTuple

from pglake.translate.clauses.templates import Template, early_parameters
from pglake.translate.tree.environment import Translation, Unpushable
from pglake.translate.tree.nodes import Node
from pglake_sidecar.lru import Lru
from pglake_sidecar.query.sources import QuerySources

_CACHED_BYTES = 32 << 20
#: For each character of a shape, in its template's tree and scopes.
_TEMPLATE_BYTES = 8


class _Kept(NamedTuple):
    #: None if the query has to be translated as a whole.
    template: Template | None
    size: int


#: By shape, with its size.
_early: Lru[str, tuple[list[int], int]] = Lru(_CACHED_BYTES, lambda early: early[1])
_templates: Lru[Hashable, _Kept] = Lru(_CACHED_BYTES, lambda kept: kept.size)
#: The hashes of shapes. Most never come again, and then a template would be wasted.
_seen: Lru[int, bool] = Lru(20_000)


def from_template(
    shape: str, scan: Node, sources: QuerySources, translate: Callable[[Node], Translation]
) -> Translation | None:
    with suppress(Unpushable):
        if (early := _early.get(shape)) is None:
            if not _seen.get(hash(shape)):
                _seen.put(hash(shape), True)
                return None
            early = _early.put(shape, (early_parameters(scan), len(shape)))
        key = shape, sources.signature_with(early[0])
        if (kept := _templates.get(key)) is None:
            kept = _Kept(_template(scan, translate), _TEMPLATE_BYTES * len(shape))
            if sources.is_cacheable:
                _templates.put(key, kept)
        if kept.template:
            return kept.template.completed(sources)
    return None


def known_template(shape: str, sources: QuerySources) -> Template | None:
    early = _early.get(shape)
    kept = early and _templates.get((shape, sources.signature_with(early[0])))
    return kept.template if kept else None


def _template(scan: Node, translate: Callable[[Node], Translation]) -> Template | None:
    with suppress(Unpushable):
        return Template(scan, translate)
    return None
