/* The plan node that takes rows from the sidecar, or from Postgres if the sidecar declines. */
#include "execution/scan_state.h"

#include "access/table.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/memutils.h"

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
