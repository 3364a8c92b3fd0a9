/* The plan node that takes rows from the sidecar, or from Postgres if the sidecar declines. */
#include "execution/execution.h"

#include "access/table.h"
#include "commands/explain.h"
#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#endif
#include "common/pg_prng.h"
#include "executor/executor.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

typedef struct LakeScan
{
	CustomScanState base;
	Oid			user;
	Snapshot	snapshot;
	BatchReader *reader;
	bool		started;		/* since the last rescan */
	bool		has_batch;
	bool		reads_files;
	bool		repeats;		/* has been rescanned, or expects to be */
	const char **fixed_values;	/* of the parameters that cannot change */
	TupleTableSlot *stored_batch;
	Sample		sample;
	List	   *open_tables;
	QueryDesc  *direct_write;	/* a statement whose rows the sidecar may write by itself */
	bool		wrote;
	Scroll	   *scroll;

	/* A scan that is bound under a ticket is drawn from, by this process alone or by all of a Gather's. */
	SharedScan	shared;
	char	   *bound_values;	/* in the leader */
	bool		is_bound_early;
	bool		is_parallel;

	/* These last as long as the parameters' values stay the same. */
	MemoryContext run_context;
	char	   *values;
	Channel    *channel;
	bool		received;
	Tuplestorestate *batches;	/* all that were received, if `repeats` */
	bool		declined;
	QueryDesc  *fallback;
	char	   *decline_reason;
} LakeScan;

#define field(scan, name) scan_field((scan)->base.ss.ps.plan, name)

/* NULL if the scan is of a table. */
static Query *
fragment_of(LakeScan *scan)
{
	return ((RangeTblEntry *) linitial(((Query *) field(scan, SCAN_QUERY))->rtable))->subquery;
}

/* The members of a JSON array. The sidecar leaves out the filters whose parameters are null. */
static char *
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

static char *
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

static void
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
static void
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
static void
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
static void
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

static bool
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

static TupleTableSlot *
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

static inline bool
read_row(LakeScan *scan, TupleTableSlot *slot)
{
	if (scan->reads_files)
		return next_row_of_files(scan->reader, slot, field(scan, SCAN_TABLES), scan->snapshot);
	return reader_next(scan->reader, slot);
}

static TupleTableSlot *
next_row(ScanState *node)
{
	LakeScan   *scan = (LakeScan *) node;
	TupleTableSlot *slot = node->ss_ScanTupleSlot;
	Relation	table = node->ss_currentRelation;

	if (!scan->started)
	{
		(scan->is_parallel ? join_run : start_run) (scan);
		scan->started = true;
	}
	do
	{
		while (scan->has_batch && read_row(scan, slot))
			if (scan->sample.share == 1 || is_in_sample(&scan->sample, &slot->tts_tid))
			{
				slot->tts_tableOid = table ? table->rd_id : InvalidOid;
				if (table)
					pgstat_count_heap_getnext(table);
				return slot;
			}
		CHECK_FOR_INTERRUPTS();
		ExecClearTuple(slot);
	} while ((scan->has_batch = load_batch(scan)));
	return scan->declined ? next_fallback_row(scan, slot) : slot;
}

static TupleTableSlot *
next_scrolled_row(ScanState *node)
{
	return scroll_row(((LakeScan *) node)->scroll);
}

/* All the filters are in the plan's qual, which EvalPlanQual runs by itself. */
static bool
recheck_row(ScanState *node, TupleTableSlot *slot)
{
	return true;
}

static TupleTableSlot *
execute_scan(CustomScanState *node)
{
	LakeScan   *scan = (LakeScan *) node;

	if (scan->direct_write)
		scan->wrote = run_as_direct_write(&node->ss.ps, scan->direct_write);
	scan->direct_write = NULL;

	TupleTableSlot *row = scan->wrote ? NULL : ExecScan(&node->ss, scan->scroll ? next_scrolled_row : next_row, recheck_row);

	if (!TupIsNull(row) && boolVal(scan_field(node->ss.ps.plan, SCAN_KEEPS_ROWS)) &&
		node->ss.ps.state->es_epq_active == NULL)
		keep_row(node->ss.ss_currentRelation, node->ss.ss_ScanTupleSlot);
	return row;
}

static void
begin_scan(CustomScanState *node, EState *estate, int flags)
{
	LakeScan   *scan = (LakeScan *) node;
	TupleDesc	one_batch = CreateTemplateTupleDesc(1);

	TupleDescInitEntry(one_batch, 1, "batch", FLOAT8ARRAYOID, -1, 0);
	scan->stored_batch = ExecInitExtraTupleSlot(estate, one_batch, &TTSOpsMinimalTuple);
	scan->user = GetUserId();
	scan->snapshot = snapshot_of_handover(estate->es_snapshot);
	scan->reads_files = has_file_table(field(scan, SCAN_TABLES));
	scan->reader = reader_create(node->ss.ss_ScanTupleSlot->tts_tupleDescriptor, field(scan, SCAN_COLUMNS));
	scan->fixed_values = palloc0(list_length(field(scan, SCAN_PARAMETERS)) * sizeof(char *));
	scan->run_context = AllocSetContextCreate(estate->es_query_cxt, "pglake scan", ALLOCSET_DEFAULT_SIZES);
	scan->scroll = flags & EXEC_FLAG_BACKWARD ? begin_scroll(&node->ss, next_row) : NULL;
	scan->repeats = !scan->scroll && (flags & EXEC_FLAG_REWIND);
	scan->sample = (Sample) {1, pg_prng_uint64(&pg_global_prng_state)};
	scan->open_tables = open_tables_of(fragment_of(scan), flags);
}

static void
rescan(CustomScanState *node)
{
	LakeScan   *scan = (LakeScan *) node;

	ExecScanReScan(&node->ss);
	if (scan->scroll)
		rewind_scroll(scan->scroll, node->ss.ps.chgParam != NULL);
	if (scan->scroll && !node->ss.ps.chgParam)
		return;

	/* The sidecar gets one more try, since the parameters that made it decline may change. */
	scan->declined &= scan->repeats;
	scan->repeats |= scan->values != NULL;
	scan->started = scan->has_batch = false;
}

static void
end_scan(CustomScanState *node)
{
	ListCell   *cell;

	end_run((LakeScan *) node);
	if (((LakeScan *) node)->scroll)
		end_scroll(((LakeScan *) node)->scroll);
	foreach(cell, ((LakeScan *) node)->open_tables)
		table_close(lfirst(cell), NoLock);
}

static Size
size_shared_memory(CustomScanState *node, ParallelContext *workers)
{
	return sizeof(SharedScan);
}

/* Each time that a Gather starts. It has worked out the values of subqueries by then. */
static void
share_with_workers(CustomScanState *node, ParallelContext *workers, void *memory)
{
	LakeScan   *scan = (LakeScan *) node;

	if (!scan->is_bound_early)
		bind_scan(scan, true);
	scan->is_parallel = true;
	scan->shared.run++;
	*(SharedScan *) memory = scan->shared;
}

static void
join_leader(CustomScanState *node, shm_toc *contents, void *memory)
{
	((LakeScan *) node)->is_parallel = true;
	((LakeScan *) node)->shared = *(SharedScan *) memory;
}

/*
 * Does now what takes an attempt, which parallel mode forbids before Postgres 17. False if some of
 * that must wait for other nodes: a scan that drops a filter may lose more than workers gain.
 */
bool
prepare_for_parallel_mode(PlanState *node)
{
	LakeScan   *scan = (LakeScan *) node;
	ListCell   *cell;

	if (PARALLEL_MODE_HAS_SUBTRANSACTIONS || scan->values || scan->is_bound_early)
		return true;
	foreach(cell, all_queries(fragment_of(scan)))
		scan->is_bound_early |= (int) ((Query *) lfirst(cell))->querySource >= MARK_FIRST_INPUT;
	if (scan->is_bound_early)
	{
		bind_scan(scan, false);
		return true;
	}
	foreach(cell, (List *) field(scan, SCAN_PARAMETERS))
		if (needs_attempt(lfirst(cell)) && executor_parameters(lfirst(cell)))
			return false;
	parameter_values(scan, false);
	return true;
}

static void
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

static const CustomExecMethods scan_methods = {
	.CustomName = "pglake",
	.BeginCustomScan = begin_scan,
	.ExecCustomScan = execute_scan,
	.EndCustomScan = end_scan,
	.ReScanCustomScan = rescan,
	.EstimateDSMCustomScan = size_shared_memory,
	.InitializeDSMCustomScan = share_with_workers,
	.ReInitializeDSMCustomScan = share_with_workers,
	.InitializeWorkerCustomScan = join_leader,
	.ExplainCustomScan = explain_scan,
};

static Node *
create_scan(CustomScan *plan)
{
	LakeScan   *scan = (LakeScan *) newNode(sizeof(LakeScan), T_CustomScanState);

	scan->base.methods = &scan_methods;
	return (Node *) scan;
}

bool
is_lake_scan(PlanState *node)
{
	return IsA(node, CustomScanState) && ((CustomScanState *) node)->methods == &scan_methods;
}

bool
is_plain_scan(PlanState *node)
{
	return is_lake_scan(node) && ((CustomScan *) node->plan)->custom_exprs == NIL;
}

void
offer_direct_write(PlanState *scan, QueryDesc *statement)
{
	((LakeScan *) scan)->direct_write = statement;
}

const CustomScanMethods table_scan_methods = {"Iceberg Scan", create_scan};
const CustomScanMethods fragment_scan_methods = {"Query Pushdown", create_scan};
