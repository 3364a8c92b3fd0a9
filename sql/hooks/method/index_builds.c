/* Gives an index the rows of a scan: to build it, to complete a concurrent build, or for rows that came in files. */
#include "method/method.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/indexing.h"
#include "catalog/pg_am.h"
#include "catalog/pg_index.h"
#include "commands/progress.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/guc.h"
#include "utils/syscache.h"
#include "utils/tuplesort.h"

typedef struct Insertion
{
	Relation	table;
	IndexInfo  *info;
	EState	   *estate;			/* for an exclusion constraint, if that is to be checked */
	HTAB	   *present;		/* rows that the index has already */
	double		inserted;
} Insertion;

/* Ends the scan, and returns its number of rows. They are added to `seen`, if that is given. */
static double
feed_index(TableScanDesc scan, Relation index, IndexInfo *info, IndexBuildCallback callback, void *state, HTAB *seen)
{
	EState	   *estate = CreateExecutorState();
	ExprContext *context = GetPerTupleExprContext(estate);
	ExprState  *predicate = ExecPrepareQual(info->ii_Predicate, estate);
	TupleTableSlot *slot = context->ecxt_scantuple = table_slot_create(scan->rs_rd, NULL);
	Datum		values[INDEX_MAX_KEYS];
	bool		nulls[INDEX_MAX_KEYS];
	Bits	   *bits = NULL;
	int64		chunk = -1;
	double		rows = 0;

	limit_scan_columns(scan, columns_of_index(info));
	for (; next_table_row(scan, ForwardScanDirection, slot); rows++)
	{
		int64		row = row_of_tid(&slot->tts_tid);

		CHECK_FOR_INTERRUPTS();
		ResetExprContext(context);
		if (seen && row / CHUNK_ROWS != chunk)
			bits = bits_in(seen, chunk = row / CHUNK_ROWS);
		if (seen)
			set_bit(bits, row);
		if (!ExecQual(predicate, context))
			continue;
		FormIndexDatum(info, slot, estate, values, nulls);
		callback(index, &slot->tts_tid, values, nulls, true, state);
	}
	end_table_scan(scan);
	ExecDropSingleTupleTableSlot(slot);
	FreeExecutorState(estate);
	info->ii_ExpressionsState = NIL;
	info->ii_PredicateState = NULL;
	return rows;
}

/* REINDEX expects to have every row that any snapshot sees, and so would not do this itself. */
static void
hide_from_older_snapshots(Relation index, IndexInfo *info)
{
	info->ii_BrokenHotChain = true;
	if (!ReindexIsProcessingIndex(RelationGetRelid(index)))
		return;

	Relation	catalog = table_open(IndexRelationId, RowExclusiveLock);
	HeapTuple	tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(RelationGetRelid(index)));

	((Form_pg_index) GETSTRUCT(tuple))->indcheckxmin = true;
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

/* The index has only the latest rows, and snapshots from before now may see other live rows than those. */
static void
make_live(Relation table, Relation index, IndexInfo *info, HTAB *rows)
{
	Oid			relid = RelationGetRelid(table);
	bool		lacks = lacks_live_rows(relid, rows);

	if (lacks)
		change_live_rows(relid, rows, new_row_set());
	if (!pending_of(table)->replaced && (lacks || has_recent_removals(relid)))
		hide_from_older_snapshots(index, info);
}

static bool
is_known_to_be_empty(Relation table)
{
	Pending    *pending = pending_of(table);

	return pending->replaced && !pending->rows.run_count && pending->changed_in == InvalidSubTransactionId;
}

/* amcheck brings its own scan. BRIN is left empty, and never used. */
double
scan_for_index_build(Relation table, Relation index, IndexInfo *info, bool may_sync, bool any_visible,
					 bool progress, BlockNumber start, BlockNumber blocks, IndexBuildCallback callback,
					 void *state, TableScanDesc given)
{
	if (given)
		return feed_index(given, index, info, callback, state, NULL);
	if (IsBinaryUpgrade)
		return 0;
	require_tids(RelationGetRelid(table));
	if (index->rd_rel->relam == BRIN_AM_OID || is_known_to_be_empty(table))
		return 0;

	MemoryContext outer = MemoryContextSwitchTo(info->ii_Concurrent ? pending_memory() : CurrentMemoryContext);
	HTAB	   *seen = new_row_set();

	MemoryContextSwitchTo(outer);
	if (!info->ii_Concurrent)
		next_command();

	TableScanDesc scan = begin_table_scan(table, NULL, "");

	if (info->ii_Concurrent)
		make_live_at_commit(RelationGetRelid(table), seen, scan->rs_snapshot);

	double		rows = feed_index(scan, index, info, callback, state, seen);

	if (!info->ii_Concurrent)
	{
		make_live(table, index, info, seen);
		hash_destroy(seen);
	}
	return rows;
}

static void
insert_entry_of_row(Relation index, ItemPointer tid, Datum *values, bool *nulls, bool is_alive, void *state)
{
	Insertion  *insertion = state;

	if (insertion->present && set_has(insertion->present, row_of_tid(tid)))
		return;
	index_insert(index, values, nulls, tid, insertion->table, insertion->info->ii_Unique ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO,
				 false, insertion->info);
	if (insertion->estate)
	{
		ResetPerTupleExprContext(insertion->estate);
		check_exclusion_constraint(insertion->table, index, insertion->info, tid, values, nulls, insertion->estate, false);
	}
	insertion->inserted++;
}

void
scan_for_validation(Relation table, Relation index, IndexInfo *info, Snapshot snapshot, ValidateIndexState *state)
{
	Insertion	insertion = {table, info, NULL, new_row_set()};
	Datum		value;
	bool		isnull;

	if (index->rd_rel->relam == BRIN_AM_OID)
		return;
#if PG_VERSION_NUM >= 160000
	while (tuplesort_getdatum(state->tuplesort, true, false, &value, &isnull, NULL))
#else
	while (tuplesort_getdatum(state->tuplesort, true, &value, &isnull, NULL))
#endif
	{
		ItemPointerData tid;

		itemptr_decode(&tid, DatumGetInt64(value));
		set_bit(bits_in(insertion.present, row_of_tid(&tid) / CHUNK_ROWS), row_of_tid(&tid));
	}
	state->htups = feed_index(begin_table_scan(table, snapshot, ""), index, info, insert_entry_of_row, &insertion, NULL);
	state->tups_inserted = insertion.inserted;
}

/* As the table's owner, whose code an index may have. Deferrable keys are checked at once. */
void
index_scanned_rows(Relation table, Snapshot snapshot)
{
	int			level = NewGUCNestLevel();
	Oid			user;
	int			security;
	ListCell   *cell;

	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(table->rd_rel->relowner, security | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	foreach(cell, RelationGetIndexList(table))
	{
		Relation	index = index_open(lfirst_oid(cell), RowExclusiveLock);
		IndexInfo  *info = BuildIndexInfo(index);
		EState	   *estate = CreateExecutorState();
		Insertion	insertion = {table, info, info->ii_ExclusionOps ? estate : NULL};

		if (info->ii_ReadyForInserts && index->rd_rel->relam != BRIN_AM_OID)
			feed_index(begin_table_scan(table, snapshot, ""), index, info, insert_entry_of_row, &insertion, NULL);
#if PG_VERSION_NUM >= 170000
		index_insert_cleanup(index, info);
#endif
		FreeExecutorState(estate);
		index_close(index, NoLock);
	}
	AtEOXact_GUC(false, level);
	SetUserIdAndSecContext(user, security);
}
