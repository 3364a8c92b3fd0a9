/* COPY TO a file in a format or a place that Postgres lacks. It is spooled, and then delivered. */
#include "files.h"

#include "access/table.h"
#include "commands/copy.h"
#include "commands/progress.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "pgstat.h"
#include "storage/fd.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

typedef struct Export
{
	QueryDesc  *query;
	char	   *path;
	char	   *members;		/* of every request */
	uint64		rows;
} Export;

/* As a query, so that privileges, row security and pushdown work as they do for one. */
static Node *
select_table(CopyStmt *statement, Oid *relid)
{
	Relation	table = table_openrv(statement->relation, AccessShareLock);
	RangeVar   *source = makeRangeVar(get_namespace_name(RelationGetNamespace(table)),
									  pstrdup(RelationGetRelationName(table)), -1);
	SelectStmt *select = makeNode(SelectStmt);
	ListCell   *cell;

	foreach(cell, CopyGetAttnums(RelationGetDescr(table), table, statement->attlist))
	{
		ResTarget  *target = makeNode(ResTarget);
		ColumnRef  *column = makeNode(ColumnRef);

		column->fields = list_make1(makeString(get_attname(table->rd_id, lfirst_int(cell), false)));
		column->location = target->location = -1;
		target->val = (Node *) column;
		select->targetList = lappend(select->targetList, target);
	}
	source->inh = table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;
	select->fromClause = list_make1(source);
	*relid = RelationGetRelid(table);
	table_close(table, NoLock);
	return (Node *) select;
}

static uint64
write_csv(RawStmt *query, const char *text, const char *path, List *options)
{
	ParseState *parser = make_parsestate(NULL);

	parser->p_sourcetext = text;
	if (!options_named(options, list_make1("encoding")))
		options = lappend(options, makeDefElem("encoding", (Node *) makeString("UTF8"), -1));

	CopyToState copy = BeginCopyTo(parser, NULL, query, InvalidOid, path, false,
#if PG_VERSION_NUM >= 160000
								   NULL,
#endif
								   NIL, lappend(options, makeDefElem("format", (Node *) makeString("csv"), -1)));
	uint64		rows = DoCopyTo(copy);

	EndCopyTo(copy);
	return rows;
}

static QueryDesc *
start_query(RawStmt *raw, const char *text)
{
	List	   *queries = pg_analyze_and_rewrite_fixedparams(raw, text, NULL, 0, NULL);
	Query	   *query = list_length(queries) == 1 ? linitial(queries) : NULL;

	if (!query || query->utilityStmt || (query->commandType != CMD_SELECT && !query->returningList))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("COPY needs one query that returns rows"));

	PlannedStmt *plan = pg_plan_query(query, text, 0, NULL);

	PushCopiedSnapshot(GetActiveSnapshot());
	UpdateActiveSnapshotCommandId();

	QueryDesc  *started = CreateQueryDesc(plan, text, GetActiveSnapshot(), InvalidSnapshot, None_Receiver, NULL, NULL, 0);

	ExecutorStart(started, 0);
	return started;
}

static void
count_rows(Export *export, int64 rows)
{
	pgstat_progress_update_param(PROGRESS_COPY_TUPLES_PROCESSED, export->rows += rows);
}

static void
write_json(Export *export)
{
	TupleDesc	columns = BlessTupleDesc(CreateTupleDescCopy(export->query->tupDesc));
	FILE	   *file = AllocateFile(export->path, PG_BINARY_W);
	MemoryContext row_memory = AllocSetContextCreate(CurrentMemoryContext, "pglake row", ALLOCSET_DEFAULT_SIZES);
	bool		written = file != NULL;

	for (TupleTableSlot *row; written && (row = next_subquery_row(export->query)) != NULL; count_rows(export, 1))
	{
		MemoryContext outer = MemoryContextSwitchTo(row_memory);
		Datum		record = HeapTupleGetDatum(heap_form_tuple(columns, row->tts_values, row->tts_isnull));
		char	   *line = TextDatumGetCString(DirectFunctionCall1(row_to_json, record));

		/* A json value keeps the line breaks that it was typed with. */
		for (char *next = line; (next = strpbrk(next, "\r\n")) != NULL;)
			*next = ' ';
		written = fputs(pg_server_to_any(line, strlen(line), PG_UTF8), file) >= 0 && fputc('\n', file) >= 0;
		MemoryContextSwitchTo(outer);
		MemoryContextReset(row_memory);
	}
	if (!written || FreeFile(file) != 0)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not write a temporary file for COPY: %m"));
}

static void
write_in_sidecar(void *argument)
{
	Export	   *export = argument;
	PlanState  *scan = export->query->planstate;
	StringInfoData request;
	StringInfo	payload;
	ListCell   *cell;

	start_request(&request, "export", scan_field(scan->plan, SCAN_TABLES), scan->state->es_snapshot);
	appendStringInfo(&request, ",%s,\"shape\":%s,\"parameters\":[", export->members, strVal(scan_field(scan->plan, SCAN_SHAPE)));
	foreach(cell, (List *) scan_field(scan->plan, SCAN_PARAMETERS))
		appendStringInfo(&request, "%s%s", foreach_current_index(cell) ? "," : "",
						 parameter_value(lfirst(cell), scan->ps_ExprContext));
	appendStringInfoString(&request, "]}");

	/* In the subtransaction's memory, so that an error hangs up. */
	MemoryContext outer = MemoryContextSwitchTo(CurTransactionContext);
	Channel    *channel = channel_open(request.data, scan->state->es_snapshot);

	MemoryContextSwitchTo(outer);
	for (FrameKind kind; (kind = channel_receive(channel, &payload)) != FRAME_END;)
	{
		List	   *rows = kind == FRAME_JSON ? reply_strings(parse_reply(payload->data), "rows") : NIL;

		if (rows)
			count_rows(export, pg_strtoint64(strVal(linitial(rows))));
		else if (kind == FRAME_DECLINE ||
				 !send_input(channel, payload->data, scan_field(scan->plan, SCAN_QUERY), scan->state, GetUserId()))
			elog(ERROR, "the sidecar cannot export these rows: %s", payload->data);
	}
	elog(DEBUG1, "the sidecar exported the rows by itself");
}

static void
send_rows(Export *export, const char *spec)
{
	BatchWriter *writer = writer_create(export->query->tupDesc, spec);
	Channel    *channel = channel_open(psprintf("{\"op\":\"export\",%s}", export->members), NULL);

	writer_set_export(writer);
	export->rows = 0;
	for (TupleTableSlot *row; (row = next_subquery_row(export->query)) != NULL; count_rows(export, 1))
	{
		writer_append(writer, row->tts_values, row->tts_isnull);
		if (writer_is_full(writer))
		{
			writer_send(writer, channel);
			writer_clear(writer);
		}
	}
	writer_send(writer, channel);
	channel_send(channel, FRAME_BATCH, "", 0);
	channel_reply(channel);
}

static void
write_parquet(Export *export)
{
	PlanState  *top = export->query->planstate;
	List	   *columns = NIL;

	for (int i = 0; i < export->query->tupDesc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(export->query->tupDesc, i);

		columns = list_concat(columns, list_make3(NameStr(column->attname), oid_text(column->atttypid),
												  psprintf("%d", column->atttypmod)));
	}

	List	   *layout = python_read("export_columns", columns, NULL);
	bool		is_pushed = is_plain_scan(top) && ((Scan *) top->plan)->scanrelid == 0 && !top->plan->qual &&
		!top->ps_ProjInfo && !export->query->plannedstmt->hasModifyingCTE;

	export->members = psprintf("%s,\"fields\":%s", export->members, (char *) linitial(layout));
	if (!is_pushed || !attempt(write_in_sidecar, export))
		send_rows(export, lsecond(layout));
}

uint64
copy_to_file(CopyStmt *statement, const char *text)
{
	List	   *plan = python_read("plan_export", with_options(list_make1(statement->filename), statement->options), NULL);
	const char *format = linitial(plan);
	RawStmt    *query = makeNode(RawStmt);
	Oid			relid = InvalidOid;
	File		spool;
	Export		export = {.path = new_spool(&spool)};

	export.members = psprintf("%s,\"spool\":%s", (char *) lsecond(plan), json_string(export.path));
	query->stmt = statement->relation ? select_table(statement, &relid) : statement->query;
	if (strcmp(format, "csv") == 0)
		export.rows = write_csv(query, text, export.path, options_named(statement->options, list_copy_tail(plan, 3)));
	else
	{
		export.query = start_query(query, text);
		start_copy_progress(relid, PROGRESS_COPY_COMMAND_TO, statement->filename != NULL);
		(strcmp(format, "json") == 0 ? write_json : write_parquet) (&export);
		end_subquery(export.query);
		PopActiveSnapshot();
	}
	sidecar_request(psprintf("{\"op\":\"deliver\",%s}", export.members), NULL);
	if (statement->filename == NULL)
		spool_to_client(export.path, lthird(plan) != NULL);
	pgstat_progress_end_command();
	FileClose(spool);
	return export.rows;
}
