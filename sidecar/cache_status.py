"""What the two tiers of the cache hold."""

from pglake_sidecar.server import Conversation, handler

from pglake.protocol import Request


@handler("cache_status")
def cache_status(request: Request, talk: Conversation) -> list[dict[str, object]]:
    files, native = talk.services.cache, talk.services.native
    if request["wait"]:
        native.builder.wait(talk)
    return [
        {"tier": "parquet", "files": len(files), "bytes": files.used, "build_seconds": None},
        {
            "tier": "native",
            "files": len(native),
            "bytes": native.used,
            "build_seconds": native.builder.seconds,
        },
    ]
