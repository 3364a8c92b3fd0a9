"""The access method's own scan: a table's rows as they are stored."""

from pglake_sidecar.engine import Query
from pglake_sidecar.scans import ROW_ID, Scan
from pglake_sidecar.server import Conversation, handler

from pglake.protocol import Request


@handler("rows")
def rows(request: Request, talk: Conversation) -> None:
    state, attnums = talk.services.tables.resolve(request["table"], talk), request["attnums"]
    columns = ", ".join("row_id" if attnum == ROW_ID else f"c{attnum}" for attnum in attnums)
    scan = Scan(state, attnums, row=request.get("row"))
    query = Query(lambda relations: f"SELECT {columns or 'true'} FROM {relations[0]}", [scan])
    if attnums:
        talk.services.engine.send(query, talk)
        return
    with talk.services.engine.batches(query, talk) as reader:
        for batch in reader:
            talk.send_batch(batch.select([]))
