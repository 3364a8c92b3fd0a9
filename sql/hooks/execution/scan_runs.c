/* One run of a scan with given parameters: its request, its batches, and its fallback. */
#include "execution/scan_state.h"

#include "mb/pg_wchar.h"
#include "pgstat.h"
#include "utils/memutils.h"

/* The members of a JSON array. The sidecar leaves out the filters whose parameters are null. */
char *
parameter_values(LakeScan *scan, bool from_other_nodes)
{
	ExprContext *context = scan->base.ss.ps.ps_ExprContext;
	StringInfoData values;
	ListCell   *cell;

	initStringInfo(&values);
	foreach(cell, (List *) field(scan, SCAN_PARAMETERS))
	{
		const char **fixed = &scan->fixed_values[foreach_current_index(cell)];
		const char *value = *fixed;

		if (value == NULL && executor_parameters(lfirst(cell)) != NIL)
			value = from_other_nodes ? parameter_value(lfirst(cell), context) : "null";
		else if (value == NULL)
			value = *fixed = MemoryContextStrdup(context->ecxt_per_query_memory,
												 parameter_value(lfirst(cell), context));
		appendStringInfo(&values, "%s%s", values.len ? "," : "", value);
	}
	return values.data;
}

char *
scan_request(LakeScan *scan, const char *op, const char *values, const char *members)
{
	StringInfoData request;

	start_request(&request, op, field(scan, SCAN_TABLES), scan->snapshot);
	appendStringInfo(&request, ",\"shape\":%s,\"parameters\":[%s]%s%s}", strVal(field(scan, SCAN_SHAPE)), values,
					 *members ? "," : "", members);
	return request.data;
}

static void
close_channel(LakeScan *scan)
{
	if (scan->channel)
		channel_close(scan->channel);
	scan->channel = NULL;
}

void
end_run(LakeScan *scan)
{
	close_channel(scan);
	if (scan->fallback)
		end_subquery(scan->fallback);
	if (scan->batches)
		tuplestore_end(scan->batches);
	scan->fallback = NULL;
	scan->batches = NULL;
	scan->values = NULL;
	scan->received = false;
	MemoryContextReset(scan->run_context);
}

/* If an input cannot be sent, the sidecar declines the scan when it is drawn from. */
void
bind_scan(LakeScan *scan, bool from_other_nodes)
{
	PlanState  *node = &scan->base.ss.ps;
	MemoryContext scratch = AllocSetContextCreate(node->state->es_query_cxt, "pglake binding", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(scratch);
	char	   *values = parameter_values(scan, from_other_nodes);

	if (!scan->bound_values || strcmp(values, scan->bound_values) != 0)
	{
		Channel    *channel = channel_open(scan_request(scan, "share", values, name_shared_scan(&scan->shared, node)),
										   scan->snapshot);
		StringInfo	payload;

		while (channel_receive(channel, &payload) == FRAME_JSON)
			if (!send_input(channel, parse_reply(payload->data), fragment_of(scan), node->state, scan->user))
				break;
		scan->bound_values = MemoryContextStrdup(node->state->es_query_cxt, values);
	}
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(scratch);
}

/* No process has all the rows, so none can replay them. */
void
join_run(LakeScan *scan)
{
	end_run(scan);

	MemoryContext outer = MemoryContextSwitchTo(scan->run_context);

	scan->values = scan->bound_values;
	scan->declined = false;
	scan->channel = draw_from(&scan->shared, scan->snapshot);
	MemoryContextSwitchTo(outer);
}

/* Replay the batches of the last run if its parameters were the same, and else ask again. */
void
start_run(LakeScan *scan)
{
	PlanState  *node = &scan->base.ss.ps;
	MemoryContext outer = MemoryContextSwitchTo(node->ps_ExprContext->ecxt_per_tuple_memory);
	bool		wants_all = scan->values && boolVal(field(scan, SCAN_IS_SMALL));
	char	   *values = scan->is_bound_early ? scan->bound_values : parameter_values(scan, !wants_all);

	if (((CustomScan *) node->plan)->custom_exprs)
		start_sample(&scan->sample, ((CustomScan *) node->plan)->custom_exprs, node->ps_ExprContext);
	MemoryContextSwitchTo(scan->run_context);
	if (scan->batches && !scan->declined && strcmp(values, scan->values) == 0)
		tuplestore_rescan(scan->batches);
	else
	{
		end_run(scan);
		scan->values = pstrdup(values);
		if (scan->repeats)
			scan->batches = tuplestore_begin_heap(false, false, work_mem);
		scan->shared.run++;
		if (!scan->declined)
			scan->channel = scan->is_bound_early ? draw_from(&scan->shared, scan->snapshot) :
				channel_open(scan_request(scan, "run", values, ""), scan->snapshot);
	}
	MemoryContextSwitchTo(outer);
}

static void
note_decline(LakeScan *scan, const char *reason)
{
	if (scan->received || fragment_of(scan) == NULL)
		ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR),
				errmsg("the pglake sidecar could not finish a query"), errdetail("%s", reason));
	scan->declined = true;
	scan->decline_reason = MemoryContextStrdup(scan->base.ss.ps.state->es_query_cxt, reason);
}

/* For pg_stat_user_tables, once the sidecar has taken a query on. Postgres counts the inputs, as it runs them. */
void
count_scans(Query *query)
{
	List	   *entries = all_entries(query, RTE_RELATION);
	ListCell   *cell;

	foreach(cell, all_queries(query))
	{
		int			mark = ((Query *) lfirst(cell))->querySource;

		if (mark >= MARK_FIRST_INPUT || mark == MARK_EQUIVALENT)
			entries = list_difference_ptr(entries, all_entries(lfirst(cell), RTE_RELATION));
	}
	foreach(cell, entries)
	{
		Relation	table = RelationIdGetRelation(((RangeTblEntry *) lfirst(cell))->relid);

		if (is_iceberg(table))
			pgstat_count_heap_scan(table);
		RelationClose(table);
	}
}

/* NULL at the end, or if the sidecar declines. */
static StringInfo
receive_batch(LakeScan *scan)
{
	while (scan->channel)
	{
		StringInfo	payload;

		/* The next batch may be long in coming, and other writers are not to wait for that. */
		write_claim_batch();

		FrameKind	kind = channel_receive(scan->channel, &payload);

		if (!scan->received && (kind == FRAME_BATCH || kind == FRAME_END))
		{
			MemoryContext outer = MemoryContextSwitchTo(scan->run_context);

			count_scans(field(scan, SCAN_QUERY));
			MemoryContextSwitchTo(outer);
		}
		if (kind == FRAME_BATCH && (scan->is_parallel || scan->is_bound_early))
			channel_send(scan->channel, FRAME_BATCH, "", 0);
		if (kind == FRAME_BATCH)
			return payload;
		if (kind == FRAME_DECLINE)
			note_decline(scan, pg_any_to_server(payload->data, payload->len, PG_UTF8));
		else if (kind == FRAME_JSON)
		{
			if (send_input(scan->channel, parse_reply(payload->data), fragment_of(scan),
						   scan->base.ss.ps.state, scan->user))
				continue;
			note_decline(scan, "rows that could not be sent to the sidecar");
		}
		close_channel(scan);
	}
	return NULL;
}

bool
load_batch(LakeScan *scan)
{
	StringInfoData stored = {0};
	StringInfo	batch = &stored;
	bool		isnull = false;

	if (scan->batches && tuplestore_gettupleslot(scan->batches, true, false, scan->stored_batch))
	{
		bytea	   *bytes = DatumGetByteaP(slot_getattr(scan->stored_batch, 1, &isnull));

		stored.data = (char *) MAXALIGN(VARDATA(bytes));
		stored.len = (char *) bytes + VARSIZE(bytes) - stored.data;
	}
	else if ((batch = receive_batch(scan)) == NULL)
		return false;
	else if (scan->batches)
	{
		/* The column is aligned for doubles, and the padding keeps the buffers so. */
		bytea	   *bytes = palloc(MAXALIGN(VARHDRSZ) + batch->len);
		Datum		value = PointerGetDatum(bytes);

		SET_VARSIZE(bytes, MAXALIGN(VARHDRSZ) + batch->len);
		memcpy((char *) bytes + MAXALIGN(VARHDRSZ), batch->data, batch->len);
		tuplestore_putvalues(scan->batches, scan->stored_batch->tts_tupleDescriptor, &value, &isnull);
		pfree(bytes);
	}
	scan->received = true;
	reader_load(scan->reader, batch);
	return true;
}

TupleTableSlot *
next_fallback_row(LakeScan *scan, TupleTableSlot *slot)
{
	int			columns = slot->tts_tupleDescriptor->natts;

	if (scan->fallback == NULL)
	{
		MemoryContext outer = MemoryContextSwitchTo(scan->run_context);

		scan->fallback = start_subquery(fragment_of(scan), scan->base.ss.ps.state,
										scan->user, false);
		MemoryContextSwitchTo(outer);
	}

	TupleTableSlot *row = next_subquery_row(scan->fallback);

	if (row == NULL)
		return slot;
	memcpy(slot->tts_values, row->tts_values, columns * sizeof(Datum));
	memcpy(slot->tts_isnull, row->tts_isnull, columns * sizeof(bool));
	return ExecStoreVirtualTuple(slot);
}
