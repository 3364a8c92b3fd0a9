/* What EXPLAIN says of a scan. */
#include "execution/scan_state.h"

#include "commands/explain.h"
#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#endif
#include "utils/builtins.h"

void
explain_scan(CustomScanState *node, List *ancestors, ExplainState *es)
{
	LakeScan   *scan = (LakeScan *) node;
	List	   *reasons = NIL;
	ListCell   *cell;

	if (scan->declined)
		ExplainPropertyText("Run in Postgres Because Of", scan->decline_reason, es);
	if (scan->wrote)
		ExplainPropertyBool("Written by the Sidecar", true, es);
	if (!es->verbose)
		return;

	char	   *values = scan->values;

#if PG_VERSION_NUM >= 160000
	if (es->generic)
		values = "";
#endif

	char	   *request = scan_request(scan, "explain", values ? values : parameter_values(scan, false), "");
	Jsonb	   *reply = parse_reply(sidecar_request(request, scan->snapshot));

	foreach(cell, reply_strings(reply, "sql"))
		ExplainPropertyText("Vectorized SQL", strVal(lfirst(cell)), es);
	foreach(cell, reply_strings(reply, "files"))
		ExplainPropertyInteger(foreach_current_index(cell) ? "Data Files Skipped" : "Data Files Scanned",
							   NULL, pg_strtoint64(strVal(lfirst(cell))), es);
	foreach(cell, list_union(field(scan, SCAN_REASONS), reply_strings(reply, "reasons")))
		reasons = lappend(reasons, strVal(lfirst(cell)));
	if (reasons)
		ExplainPropertyList("Not Vectorized Constructs", reasons, es);
}
