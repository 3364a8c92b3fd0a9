/* The table access method `iceberg`: its list of callbacks, and those for scans, storage and statistics. */
#include "method/method.h"

#include "access/heapam.h"
#include "access/multixact.h"
#include "access/xlog.h"
#include "catalog/pg_am.h"
#include "catalog/storage.h"
#include "commands/vacuum.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "storage/smgr.h"
#include "utils/fmgroids.h"
#if PG_VERSION_NUM >= 170000
#include "storage/read_stream.h"
#endif

#if PG_VERSION_NUM < 160000
#define RelFileLocator RelFileNode
#define relNumber relNode
#define relation_set_new_filelocator relation_set_new_filenode
#endif

static TableScanDesc
scan_begin(Relation relation, Snapshot snapshot, int key_count, struct ScanKeyData *keys,
		   ParallelTableScanDesc parallel, uint32 flags)
{
	if (key_count > 0 || parallel)
		elog(ERROR, "an Iceberg table cannot be scanned by keys or in parallel");

	if (flags & SO_TYPE_BITMAPSCAN)
		return begin_bitmap_scan(relation, snapshot);

	/* A subscription looks for a row this way. It waits for a rival when it locks the row. */
	if (snapshot && snapshot->snapshot_type == SNAPSHOT_DIRTY)
		snapshot->xmin = snapshot->xmax = InvalidTransactionId;

	TableScanDesc scan = begin_table_scan(relation, snapshot, "");

	/* The scan has registered the snapshot for itself. */
	if (flags & SO_TEMP_SNAPSHOT)
		UnregisterSnapshot(snapshot);
	return scan;
}

static void
scan_rescan(TableScanDesc scan, struct ScanKeyData *keys, bool set_params, bool strategy, bool sync, bool pages)
{
	if (scan->rs_flags & SO_TYPE_BITMAPSCAN)
		restart_bitmap_scan(scan);
	else
		narrow_table_scan(scan, "");
}

static void
scan_end(TableScanDesc scan)
{
	if (scan->rs_flags & SO_TYPE_BITMAPSCAN)
		pfree(scan);
	else
		end_table_scan(scan);
}

/* Postgres expects a file for each table. Its one page has the counter of TIDs. */
static SMgrRelation
create_file(Relation relation, const RelFileLocator *file, char persistence, Pending *inherited)
{
	if (persistence != RELPERSISTENCE_PERMANENT)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("an Iceberg table cannot be %s", persistence == RELPERSISTENCE_TEMP ? "temporary" : "unlogged"),
				errhint("Create the table USING heap."));
	if (!IsBinaryUpgrade)
		start_contents(relation, file->relNumber, inherited);
	return RelationCreateStorage(*file, persistence, true);
}

static void
set_new_file(Relation relation, const RelFileLocator *file, char persistence,
			 TransactionId *frozen, MultiXactId *min_multi)
{
	/* REFRESH ... CONCURRENTLY gives its scratch table the view's method. Its row in pg_class is yet to come. */
	if (persistence == RELPERSISTENCE_TEMP && running_statement && running_statement->refreshes_concurrently)
	{
		relation->rd_rel->relam = HEAP_TABLE_AM_OID;
		relation->rd_amhandler = F_HEAP_TABLEAM_HANDLER;
		relation->rd_tableam = GetHeapamTableAmRoutine();
		relation->rd_tableam->relation_set_new_filelocator(relation, file, persistence, frozen, min_multi);
		return;
	}
	*frozen = InvalidTransactionId;
	*min_multi = InvalidMultiXactId;
	smgrclose(create_file(relation, file, persistence, NULL));
	forget_rows(RelationGetRelid(relation));
}

static void
truncate_in_place(Relation relation)
{
	start_contents(relation, FILE_NUMBER(relation), NULL);
	forget_rows(RelationGetRelid(relation));
}

static void
copy_data(Relation relation, const RelFileLocator *file)
{
	take_buffer(RelationGetRelid(relation));
	FlushRelationBuffers(relation);

	SMgrRelation copy = create_file(relation, file, relation->rd_rel->relpersistence, pending_of(relation));

	RelationCopyStorage(RelationGetSmgr(relation), copy, MAIN_FORKNUM, relation->rd_rel->relpersistence);
	RelationDropStorage(relation);
	smgrclose(copy);
}

static void
copy_for_cluster(Relation old, Relation new, Relation index, bool sort, TransactionId oldest,
				 TransactionId *frozen, MultiXactId *min_multi, double *rows, double *removed, double *dead)
{
	take_buffer(RelationGetRelid(old));
	inherit_tids(old, new);
	start_contents(new, FILE_NUMBER(new), pending_of(old));
	*frozen = InvalidTransactionId;
	*min_multi = InvalidMultiXactId;
	*rows = Max(0, old->rd_rel->reltuples);
}

/* Files are maintained in ordinary transactions; the report keeps autovacuum from coming back. */
static void
vacuum_table(Relation relation, struct VacuumParams *parameters, BufferAccessStrategy strategy)
{
	vacuum_indexes(relation, parameters, strategy);

	PgStat_StatTabEntry *entry = pgstat_fetch_stat_tabentry(RelationGetRelid(relation));

#if PG_VERSION_NUM >= 180000
	pgstat_report_vacuum(RelationGetRelid(relation), false, entry ? entry->live_tuples : 0, 0, GetCurrentTimestamp());
#elif PG_VERSION_NUM >= 160000
	pgstat_report_vacuum(RelationGetRelid(relation), false, entry ? entry->live_tuples : 0, 0);
#else
	pgstat_report_vacuum(RelationGetRelid(relation), false, entry ? entry->n_live_tuples : 0, 0);
#endif
}

static double
estimate_rows(Relation relation, int64 *bytes)
{
	double		rows;

	/* Planning a lookup by an index must not wait for Python. */
	if (relation->rd_rel->relhasindex && !IsBinaryUpgrade)
	{
		TablePointer pointer = read_pointer(RelationGetRelid(relation), SnapshotSelf);

		rows = pointer.rows;
		*bytes = pointer.bytes;
	}
	else
		table_size(RelationGetRelid(relation), &rows, bytes);
	return Max(0, rows + pending_row_change(relation));
}

/* To ANALYZE the table is one block, whose rows are a sample that the sidecar draws. */
#if PG_VERSION_NUM >= 170000
static bool
analyze_next_block(TableScanDesc scan, ReadStream *stream)
{
	/* The stream counts only blocks that it has read. */
	Buffer		buffer = read_stream_next_buffer(stream, NULL);

	if (!BufferIsValid(buffer))
		return false;
	ReleaseBuffer(buffer);
#else
static bool
analyze_next_block(TableScanDesc scan, BlockNumber block, BufferAccessStrategy strategy)
{
#endif
	narrow_table_scan(scan, psprintf("\"sample\":%d", 300 * Max(default_statistics_target, 100)));
	return true;
}

static bool
analyze_next_tuple(TableScanDesc scan, TransactionId oldest, double *live, double *dead, TupleTableSlot *slot)
{
	int64		bytes;

	if (next_table_row(scan, ForwardScanDirection, slot))
		return true;
	*live += estimate_rows(scan->rs_rd, &bytes);
	return false;
}

/* ANALYZE needs a block, and pg_prewarm and its like read each block that they are told of. So it is made here. */
static uint64
relation_size(Relation relation, ForkNumber fork)
{
	if (fork != MAIN_FORKNUM && fork != InvalidForkNumber)
		return 0;
	if (!RecoveryInProgress())
		make_first_block(relation);
	return (uint64) smgrnblocks(RelationGetSmgr(relation), MAIN_FORKNUM) * BLCKSZ;
}

static void
estimate_size(Relation relation, int32 *widths, BlockNumber *pages, double *rows, double *all_visible)
{
	int64		bytes;

	/* As for heap, a table that looks empty may have been filled by the time a kept plan runs. */
	*rows = Max(1, estimate_rows(relation, &bytes));
	*pages = Min(bytes / BLCKSZ + 1, MaxBlockNumber);
	*all_visible = 0;
}

/* The heap that replaces a table gets a TOAST table only if that one has had one. */
static bool
needs_toast_table(Relation relation)
{
	return running_statement && running_statement->leaves_iceberg;
}

static Oid
toast_method(Relation relation)
{
	return HEAP_TABLE_AM_OID;
}

static void
no_parallel_scan(Relation relation)
{
	elog(ERROR, "an Iceberg table cannot be scanned in parallel by its access method");
}

static void
no_sample(void)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("this TABLESAMPLE method is not supported on Iceberg tables"));
}

static const TableAmRoutine methods = {
	.type = T_TableAmRoutine,
	.slot_callbacks = slot_callbacks,
	.scan_begin = scan_begin,
	.scan_end = scan_end,
	.scan_rescan = scan_rescan,
	.scan_getnextslot = next_table_row,
	.tuple_fetch_row_version = fetch_row_version,
	.tuple_tid_valid = tid_is_valid,
	.tuple_get_latest_tid = get_latest_tid,
	.tuple_satisfies_snapshot = satisfies_snapshot,
	.tuple_insert = insert_row,
	.tuple_insert_speculative = insert_speculatively,
	.tuple_complete_speculative = complete_speculation,
	.multi_insert = insert_rows,
	.tuple_delete = delete_row,
	.tuple_update = update_row,
	.tuple_lock = lock_row,
	.relation_set_new_filelocator = set_new_file,
	.relation_nontransactional_truncate = truncate_in_place,
	.relation_copy_data = copy_data,
	.relation_copy_for_cluster = copy_for_cluster,
	.relation_vacuum = vacuum_table,
	.scan_analyze_next_block = analyze_next_block,
	.scan_analyze_next_tuple = analyze_next_tuple,
	.relation_size = relation_size,
	.relation_needs_toast_table = needs_toast_table,
	.relation_toast_am = toast_method,
	.relation_estimate_size = estimate_size,
	.index_fetch_begin = begin_index_fetch,
	.index_fetch_reset = reset_index_fetch,
	.index_fetch_end = end_index_fetch,
	.index_fetch_tuple = fetch_for_index,
	.index_delete_tuples = find_dead_entries,
	.index_build_range_scan = scan_for_index_build,
	.index_validate_scan = scan_for_validation,
#if PG_VERSION_NUM < 180000
	.scan_bitmap_next_block = next_bitmap_block,
#endif
	.scan_bitmap_next_tuple = next_bitmap_row,
	.parallelscan_estimate = (void *) no_parallel_scan,
	.parallelscan_initialize = (void *) no_parallel_scan,
	.parallelscan_reinitialize = (void *) no_parallel_scan,
	.scan_sample_next_block = (void *) no_sample,
	.scan_sample_next_tuple = (void *) no_sample,
};

PG_FUNCTION_INFO_V1(iceberg_handler);
Datum
iceberg_handler(PG_FUNCTION_ARGS)
{
	PG_RETURN_POINTER(iceberg_methods = &methods);
}
