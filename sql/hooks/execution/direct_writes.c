/*
 * A direct write is one that the sidecar tries to do by itself, to a table or a file, so that its
 * rows never pass through Postgres. If anything goes wrong it is rolled back. The caller then does
 * it in the ordinary way, which also raises the right error.
 */
#include "execution/execution.h"

#include "access/xact.h"
#include "commands/progress.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#define LEAST_BATCHED_CLAIMS 8

/*
 * Whether Postgres would do nothing to the table's rows but store or delete them. NOT NULL is for
 * the sidecar to check, and defaults are for the caller to put in.
 */
bool
may_bypass_executor(Relation table, bool adds_rows)
{
	TupleConstr *constraints = table->rd_att->constr;
	bool		handles_new_rows = table->rd_rel->relispartition || (is_indexed(table) && !may_index_sidecar_rows(table)) ||
		(constraints && (constraints->num_check || constraints->has_generated_stored));

	return is_iceberg(table) && !table->trigdesc && !(adds_rows && handles_new_rows);
}

/* Begins the request with a query in the place of `scan`, and the values that its parameters have now. */
void
describe_direct_query(DirectWrite *work, const char *op, PlanState *scan, Query *query)
{
	List	   *parameters = NIL;
	ListCell   *cell;

	work->estate = scan->state;
	work->query = query;
	start_request(&work->request, op, scan_field(scan->plan, SCAN_TABLES), scan->state->es_snapshot);
	appendStringInfo(&work->request, ",\"shape\":%s,\"parameters\":[", shape_text(lift_parameters(query, &parameters)));
	foreach(cell, parameters)
		appendStringInfo(&work->request, "%s%s", foreach_current_index(cell) ? "," : "",
						 parameter_value(lfirst(cell), scan->ps_ExprContext));
	appendStringInfoChar(&work->request, ']');
}

static void
describe_changes(DirectWrite *work)
{
	if (work->deletes)
		appendStringInfoString(&work->request, ",\"deletes\":true");
	if (!work->adds)
		return;
	appendStringInfo(&work->request, ",\"into\":{%s},\"not_null\":[0", destination_of_rows(work->table));
	for (int i = 0; i < work->table->rd_att->natts; i++)
		if (TupleDescAttr(work->table->rd_att, i)->attnotnull)
			appendStringInfo(&work->request, ",%d", i + 1);
	appendStringInfoChar(&work->request, ']');
}

static void
count_rows(DirectWrite *work, Channel *channel, int64 rows)
{
	work->row_count += rows;
	if (work->is_copy)
		pgstat_progress_update_param(PROGRESS_COPY_TUPLES_PROCESSED, work->row_count);
	if (work->adds)
		accept_sidecar_rows(work->table, channel, rows, work->command, &(int64) {0});
}

/* The batch has the TIDs alone. If the rows are updated, their successors are the next to be counted. */
static void
remove_rows(DirectWrite *work, StringInfo batch)
{
	const int64 *rows = (int64 *) batch->data;
	int			count = batch->len / sizeof(int64);
	int64		successor = work->adds ? next_own_tids(work->table, count) : NO_SUCCESSOR;
	TM_FailureData failure;

	for (int i = 0; i < count; i++)
	{
		Claim		claim = {work->table, rows[i], work->command, work->adds ? LockTupleNoKeyExclusive : LockTupleExclusive,
		LockWaitSkip, true, work->adds ? successor + i : NO_SUCCESSOR};

		if (i == 0 && count > LEAST_BATCHED_CLAIMS)
			expect_many_claims(work->command);
		if (claim_for_transaction(&claim, &failure) != TM_Ok)
			elog(ERROR, "a row has been changed or locked meanwhile");
	}
	write_claims();
	work->delete_count += count;
}

/* Only for work that is done, since the rest is counted when Postgres does it. */
static void
report_statistics(DirectWrite *work)
{
	if (work->query)
		count_scans(work->query);
	if (work->adds && !work->deletes)
		pgstat_count_heap_insert(work->table, work->row_count);
	for (uint64 i = 0; i < work->delete_count; i++)
		if (work->adds)
			count_update(work->table);
		else
			pgstat_count_heap_delete(work->table);
}

static void
converse(void *argument)
{
	DirectWrite *work = argument;

	/* Part of the subtransaction's memory, so that an error hangs up. */
	MemoryContext memory = AllocSetContextCreate(CurTransactionContext, "pglake direct write", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	Channel    *channel = channel_open(work->request.data, work->estate ? work->estate->es_snapshot : NULL);
	StringInfo	payload;

	for (FrameKind kind; (kind = channel_receive(channel, &payload)) != FRAME_END;)
	{
		if (kind == FRAME_DECLINE)
			elog(ERROR, "the sidecar declines because of %s", payload->data);
		if (kind == FRAME_BATCH)
		{
			remove_rows(work, payload);
			continue;
		}

		Jsonb	   *message = parse_reply(payload->data);
		char	   *value;

		if ((value = reply_string(message, "rows")))
			count_rows(work, channel, pg_strtoint64(value));
		else if ((value = reply_string(message, "notice")))
			ereport(NOTICE, errmsg_internal("%s", value));
		else if (!send_input(channel, message, work->query, work->estate, GetUserId()))
			elog(ERROR, "the sidecar cannot be sent an input");
	}
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
}

/* Whether the work is done. */
bool
try_direct_write(DirectWrite *work)
{
	write_claims();
	describe_changes(work);
	appendStringInfoChar(&work->request, '}');
	if (!attempt(converse, work))
		return false;
	report_statistics(work);
	elog(DEBUG1, "the sidecar handled the rows by itself");
	return true;
}
