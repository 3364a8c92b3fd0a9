"""What the two tiers of the cache hold: the rows of lake_engine.cache_status."""

from pglake_sidecar.server import Conversation, handler

from pglake.protocol import Request


@handler("cache_status")
def cache_status(request: Request, talk: Conversation) -> list[tuple[object, ...]]:
    files, native = talk.services.cache, talk.services.native
    if request["wait"]:
        native.builder.wait(talk)
    return [
        ("parquet", len(files), files.used, None, files.hits, files.misses),
        ("native", len(native), native.used, native.builder.seconds, native.hits, native.misses),
    ]
