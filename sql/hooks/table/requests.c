/* Requests to the sidecar that read tables. */
#include "table/table.h"

#include "miscadmin.h"
#include "pgtime.h"

/* The protocol's Pending. `buffer` is its BufferView. */
char *
pending_json(Pending *pending, CommandId before, const char *buffer)
{
	if (!pending || (!pending->replaced && !pending->rows.run_count && !buffer))
		return "null";
	return psprintf("{\"replaced\":%s,\"keeps_tids\":%d,\"rows\":%s,\"buffer\":%s,\"own_tids\":[%s]}",
					pending->replaced ? "true" : "false",
					pending->is_indexed || (pending->must_publish && !pending->replaced),
					stream_json(&pending->rows, before), buffer ? buffer : "null",
					pending->traits.has_tids ? "" : runs_json(&pending->own_tids));
}

/* The transaction's changes and the buffered ones, as far as `snapshot` sees them. */
char *
visible_changes(Oid relid, Snapshot snapshot)
{
	char	   *buffer = show_buffer(relid, snapshot);

	return pending_json(current_pending(relid), snapshot->curcid, buffer);
}

static char *
stream_alone(Oid relid, Snapshot snapshot)
{
	return pending_json(current_pending(relid), InvalidCommandId, NULL);
}

static char *
references(List *relids, Snapshot snapshot, char *(*changes_of) (Oid, Snapshot))
{
	List	   *arguments = NIL;
	ListCell   *cell;

	foreach(cell, relids)
	{
		define_if_new(lfirst_oid(cell));
		/* Another extension's callback reads, and so after our commit. */
		if (open_work.is_committing && IsolationUsesXactSnapshot())
			python_read("require_latest", list_make1(oid_text(lfirst_oid(cell))), snapshot);

		char	   *changes = handed_over_changes(lfirst_oid(cell));

		arguments = lappend(arguments, oid_text(lfirst_oid(cell)));
		arguments = lappend(arguments, changes ? changes : changes_of(lfirst_oid(cell), snapshot));
	}
	return linitial(python_read("references", arguments, snapshot));
}

char *
table_references(List *relids, Snapshot snapshot)
{
	return references(relids, snapshot, visible_changes);
}

char *
stored_reference(Oid relid, Snapshot snapshot)
{
	return references(list_make1_oid(relid), snapshot, stream_alone);
}

/* Write what all requests have. The caller adds its own members and the closing brace. */
void
start_request(StringInfo request, const char *op, List *tables, Snapshot snapshot)
{
	initStringInfo(request);
	appendStringInfo(request, "{\"op\":\"%s\",\"database\":%u,\"tables\":%s,%s,\"time_zone\":%s", op,
					 MyDatabaseId, table_references(tables, snapshot), request_context(false),
					 json_string(pg_get_timezone_name(session_timezone)));
}
