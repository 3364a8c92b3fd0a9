/*
 * INSERT, UPDATE and CREATE TABLE AS whose rows need nothing of Postgres: the sidecar computes
 * them and adds them to the transaction's stream. If anything goes wrong, that is rolled back
 * and the plan runs in the ordinary way, which also raises the right error.
 */
#include "planner.h"
#include "table.h"

#include "access/xact.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "parser/parsetree.h"
#include "pgstat.h"
#include "utils/builtins.h"

/* How the receivers of CREATE TABLE AS and of REFRESH both begin. Postgres keeps them private. */
typedef struct TableReceiver
{
	DestReceiver methods;
	void	   *description;
	Relation	table;
} TableReceiver;

typedef struct Write
{
	EState	   *estate;
	Relation	table;
	Stream	   *stream;
	CommandId	command;
	Query	   *query;
	char	   *request;
	uint64		rows;
} Write;

static ExecutorStart_hook_type next_start;

static Node *
use_first_entry(Node *node, void *unused)
{
	node = expression_tree_mutator(node, use_first_entry, NULL);
	if (node && IsA(node, Var))
		((Var *) node)->varno = 1;
	return node;
}

/* The new row, and then the TID of the one that it replaces. */
static List *
new_row(Relation table, List *computed, List *updated)
{
	List	   *row = NIL;

	for (int i = 0; i < table->rd_att->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(table->rd_att, i);
		int			place = updated ? -1 : i;
		ListCell   *cell;

		foreach(cell, updated)
			if (lfirst_int(cell) == column->attnum)
				place = foreach_current_index(cell);
		if (!column->attisdropped)
			row = lappend(row, place >= 0 ? ((TargetEntry *) list_nth(computed, place))->expr : (Expr *)
						  makeVar(1, column->attnum, column->atttypid, column->atttypmod, column->attcollation, 0));
	}
	if (updated)
		row = lappend(row, makeVar(1, SelfItemPointerAttributeNumber, TIDOID, -1, InvalidOid, 0));
	return target_list(row);
}

static void
delete_old_rows(Write *write, BatchReader *reader, StringInfo ids, TupleTableSlot *slot)
{
	Pending    *pending = pending_of(write->table);

	reader_load(reader, ids);
	while (reader_next(reader, slot))
	{
		if (deleting_command(pending, row_of_tid(&slot->tts_tid)) != InvalidCommandId)
			elog(ERROR, "the row has been changed since the statement began");
		delete_row(pending, row_of_tid(&slot->tts_tid), write->command);
		pgstat_count_heap_delete(write->table);
	}
}

static void
reserve_rows(Write *write, Channel *channel, int64 rows)
{
	stream_reserve(write->stream, channel, rows, write->command);
	write->rows += rows;
	pgstat_count_heap_insert(write->table, rows);
}

static void
converse(void *argument)
{
	Write	   *write = argument;
	MemoryContext outer = MemoryContextSwitchTo(CurTransactionContext);
	Channel    *channel = channel_open(write->request, write->estate->es_snapshot);

	/* The channel is in the subtransaction's memory, so that an error hangs up. */
	MemoryContextSwitchTo(outer);

	TupleTableSlot *slot = MakeSingleTupleTableSlot(CreateTemplateTupleDesc(0), &TTSOpsVirtual);
	BatchReader *reader = reader_create(slot->tts_tupleDescriptor, list_make1_int(SelfItemPointerAttributeNumber));
	StringInfo	payload;

	for (FrameKind kind; (kind = channel_receive(channel, &payload)) != FRAME_END;)
	{
		List	   *rows = kind == FRAME_JSON ? reply_strings(parse_reply(payload->data), "rows") : NIL;

		if (kind == FRAME_BATCH)
			delete_old_rows(write, reader, payload, slot);
		else if (rows)
			reserve_rows(write, channel, pg_strtoint64(strVal(linitial(rows))));
		else if (kind == FRAME_DECLINE)
			elog(ERROR, "the sidecar cannot write these rows because of %s", payload->data);
		else if (!send_input(channel, payload->data, write->query, write->estate, GetUserId()))
			elog(ERROR, "the sidecar cannot be sent an input");
	}
}

bool
takes_rows_as_they_are(Relation table)
{
	TupleConstr *constraints = table->rd_att->constr;

	return is_iceberg(table) && !table->trigdesc && !table->rd_rel->relispartition &&
		!(constraints && (constraints->num_check || constraints->has_generated_stored));
}

/* Whether the statement's rows have been written, so that `scan` must return none. */
bool
write_directly(PlanState *scan, QueryDesc *statement)
{
	ModifyTableState *change = statement->operation == CMD_SELECT ? NULL : (ModifyTableState *) statement->planstate;
	Relation	table = change ? change->resultRelInfo->ri_RelationDesc : ((TableReceiver *) statement->dest)->table;

	if (!takes_rows_as_they_are(table))
		return false;

	List	   *updated = statement->operation == CMD_UPDATE ?
		linitial(((ModifyTable *) change->ps.plan)->updateColnosLists) : NIL;
	Write		write = {scan->state, table, .command = change ? scan->state->es_output_cid : GetCurrentCommandId(true)};
	List	   *parameters = NIL;
	StringInfoData request;
	ListCell   *cell;

	write.query = copyObject((Query *) scan_field(scan->plan, SCAN_QUERY));
	write.query->targetList = (List *) use_first_entry((Node *) new_row(table, scan->plan->targetlist, updated), NULL);
	write.query->jointree->quals = use_first_entry((Node *) scan->plan->qual, NULL);
	write.stream = open_rows(table);
	start_request(&request, "write", scan_field(scan->plan, SCAN_TABLES), scan->state->es_snapshot);
	appendStringInfo(&request, ",\"shape\":%s,\"parameters\":[", shape_text(lift_parameters(write.query, &parameters)));
	foreach(cell, parameters)
		appendStringInfo(&request, "%s%s", foreach_current_index(cell) ? "," : "",
						 parameter_value(lfirst(cell), scan->ps_ExprContext));
	appendStringInfoString(&request, "],\"not_null\":[0");
	for (int i = 0; i < table->rd_att->natts; i++)
		if (TupleDescAttr(table->rd_att, i)->attnotnull)
			appendStringInfo(&request, ",%d", i + 1);
	appendStringInfo(&request, "],\"into\":{%s}}", stream_destination(write.stream));
	write.request = request.data;
	if (!attempt(converse, &write))
		return false;
	if (!change || change->canSetTag)
		scan->state->es_processed += write.rows;
	return true;
}

/* The plan node that gives the statement's finished rows, if nothing else is done with them. */
static PlanState *
source_of_rows(QueryDesc *statement)
{
	ModifyTable *change = (ModifyTable *) statement->planstate->plan;

	if (statement->plannedstmt->hasModifyingCTE || statement->plannedstmt->rowMarks)
		return NULL;
	if (statement->operation == CMD_SELECT)
		return statement->dest->mydest == DestIntoRel || statement->dest->mydest == DestTransientRel ?
			statement->planstate : NULL;
	if ((statement->operation != CMD_INSERT && statement->operation != CMD_UPDATE) ||
		list_length(change->resultRelations) != 1 || change->returningLists ||
		change->withCheckOptionLists || change->onConflictAction != ONCONFLICT_NONE ||
		((ModifyTableState *) statement->planstate)->rootResultRelInfo !=
		((ModifyTableState *) statement->planstate)->resultRelInfo)
		return NULL;
	return outerPlanState(statement->planstate);
}

static void
start(QueryDesc *statement, int flags)
{
	next_start(statement, flags);

	PlanState  *source = source_of_rows(statement);

	if (source && is_plain_scan(source) && is_enabled("pg_lake_table.enable_insert_select_pushdown") &&
		!contain_subplans((Node *) list_make2(source->plan->targetlist, source->plan->qual)))
		offer_direct_write(source, statement);
}

void
init_direct_writes(void)
{
	next_start = ExecutorStart_hook ? ExecutorStart_hook : standard_ExecutorStart;
	ExecutorStart_hook = start;
}
