/* Parts of a fragment that Postgres runs: its inputs, or all of it when the sidecar declines. */
#include "planner.h"

#include "access/table.h"
#include "commands/progress.h"
#include "executor/executor.h"
#include "pgstat.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

/* While a table is open, Postgres refuses to truncate, alter or drop it under a cursor. */
List *
open_tables_of(Query *query, int flags)
{
	List	   *tables = NIL;
	ListCell   *cell;

	foreach(cell, all_entries(query, RTE_RELATION))
	{
		RangeTblEntry *entry = lfirst(cell);

		if (entry->relkind == RELKIND_VIEW)
			continue;

		Relation	table = table_open(entry->relid, NoLock);

		if (!RelationIsScannable(table) && !(flags & (EXEC_FLAG_EXPLAIN_ONLY | EXEC_FLAG_WITH_NO_DATA)))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("materialized view \"%s\" has not been populated", RelationGetRelationName(table)),
					errhint("Use the REFRESH MATERIALIZED VIEW command."));
		tables = lappend(tables, table);
	}
	return tables;
}

/* A cursor's rows may be fetched by another user than the one who opened it. */
static void
run_checks_as(Query *query, Oid user)
{
	ListCell   *level,
			   *cell;

	foreach(level, all_queries(query))
		foreach(cell, ((Query *) lfirst(level))->rteperminfos)
		{
			RTEPermissionInfo *check = lfirst(cell);

			if (!OidIsValid(check->checkAsUser))
				check->checkAsUser = user;
		}
}

/* Start a query with the snapshot and the parameters of the statement that it is part of. */
QueryDesc *
start_subquery(Query *query, EState *parent, Oid user, bool split)
{
	query = copyObject(query);
	run_checks_as(query, user);
	PushActiveSnapshot(parent->es_snapshot);

	/* A partition is named by itself here, so this is what prunes it. */
	int			settings = NewGUCNestLevel();

	set_config_option("constraint_exclusion", "on", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);

	PlannedStmt *plan = plan_in_postgres(query, parent->es_param_list_info, split);

	AtEOXact_GUC(true, settings);

	QueryDesc  *subquery = CreateQueryDesc(plan, parent->es_sourceText, GetActiveSnapshot(), InvalidSnapshot,
										   None_Receiver, parent->es_param_list_info, parent->es_queryEnv, 0);

	ExecutorStart(subquery, 0);
	PopActiveSnapshot();
	return subquery;
}

/* NULL at the end. The row may have junk columns after its real ones. */
TupleTableSlot *
next_subquery_row(QueryDesc *subquery)
{
	MemoryContext outer = MemoryContextSwitchTo(subquery->estate->es_query_cxt);

	ResetPerTupleExprContext(subquery->estate);

	TupleTableSlot *row = ExecProcNode(subquery->planstate);

	MemoryContextSwitchTo(outer);
	if (TupIsNull(row))
		return NULL;
	slot_getallattrs(row);
	return row;
}

void
end_subquery(QueryDesc *subquery)
{
	ExecutorFinish(subquery);
	ExecutorEnd(subquery);
	FreeQueryDesc(subquery);
}

/* All of them and then an empty frame. Returns how many. */
uint64
send_rows(QueryDesc *subquery, BatchWriter *writer, Channel *channel, bool is_copy)
{
	uint64		rows = 0;

	for (TupleTableSlot *row; (row = next_subquery_row(subquery)) != NULL; rows++)
	{
		writer_append(writer, row->tts_values, row->tts_isnull);
		if (!writer_is_full(writer))
			continue;
		writer_send(writer, channel);
		writer_clear(writer);
		if (is_copy)
			pgstat_progress_update_param(PROGRESS_COPY_TUPLES_PROCESSED, rows + 1);
	}
	writer_send(writer, channel);
	channel_send(channel, FRAME_BATCH, "", 0);
	writer_destroy(writer);
	return rows;
}

typedef struct Input
{
	Channel    *channel;
	const char *spec;
	EState	   *parent;
	Oid			user;
	Query	   *query;
} Input;

static void
run_input(void *argument)
{
	Input	   *input = argument;
	QueryDesc  *subquery = start_subquery(input->query, input->parent, input->user, true);

	send_rows(subquery, writer_create(subquery->tupDesc, input->spec), input->channel, false);
	end_subquery(subquery);
}

/* Answer the sidecar's request for an input. False if that failed, as it does for a value that Arrow cannot hold. */
bool
send_input(Channel *channel, Jsonb *request, Query *query, EState *parent, Oid user)
{
	List	   *wanted = reply_strings(request, "input");
	Input		input = {channel, strVal(lsecond(wanted)), parent, user};
	ListCell   *cell;

	foreach(cell, all_queries(query))
		if ((int) ((Query *) lfirst(cell))->querySource == atoi(strVal(linitial(wanted))))
			input.query = lfirst(cell);
	return attempt(run_input, &input);
}
