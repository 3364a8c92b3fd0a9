/*
 * The callbacks of the table access method, as Postgres's tableam.h describes them.
 * May use: bridge, arrow, rows, table.
 */
#ifndef PGLAKE_METHOD_H
#define PGLAKE_METHOD_H

#include "table/table.h"

#include "catalog/index.h"
#include "commands/vacuum.h"
#include "nodes/tidbitmap.h"

#if PG_VERSION_NUM < 160000
#define TU_UpdateIndexes bool
#define TU_All true
#define TU_None false
#endif

/* slots.c. `adder` is the open transaction that has added the row, if another has. */
extern const TupleTableSlotOps *slot_callbacks(Relation relation);
extern void store_lazily(TupleTableSlot *slot, Relation relation, int64 row, TransactionId adder);
extern void mark_as_locked(TupleTableSlot *slot);

/* row_versions.c */
extern bool fetch_row_version(Relation relation, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot);
extern bool tid_is_valid(TableScanDesc scan, ItemPointer tid);
extern void get_latest_tid(TableScanDesc scan, ItemPointer tid);
extern bool satisfies_snapshot(Relation relation, TupleTableSlot *slot, Snapshot snapshot);
extern void insert_row(Relation relation, TupleTableSlot *slot, CommandId command, int options,
					   struct BulkInsertStateData *bulk);
extern void insert_rows(Relation relation, TupleTableSlot **slots, int count, CommandId command, int options,
						struct BulkInsertStateData *bulk);
extern void insert_speculatively(Relation relation, TupleTableSlot *slot, CommandId command, int options,
								 struct BulkInsertStateData *bulk, uint32 token);
extern void complete_speculation(Relation relation, TupleTableSlot *slot, uint32 token, bool succeeded);
extern TM_Result delete_row(Relation relation, ItemPointer tid, CommandId command, Snapshot snapshot, Snapshot crosscheck,
							bool wait, TM_FailureData *failure, bool changing_partition);
extern TM_Result update_row(Relation relation, ItemPointer tid, TupleTableSlot *slot, CommandId command, Snapshot snapshot,
							Snapshot crosscheck, bool wait, TM_FailureData *failure, LockTupleMode *mode,
							TU_UpdateIndexes *indexes);
extern TM_Result lock_row(Relation relation, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot, CommandId command,
						  LockTupleMode mode, LockWaitPolicy wait, uint8 flags, TM_FailureData *failure);

/* index_scans.c */
extern IndexFetchTableData *begin_index_fetch(Relation relation);
extern void reset_index_fetch(IndexFetchTableData *fetch);
extern void end_index_fetch(IndexFetchTableData *fetch);
extern bool fetch_for_index(IndexFetchTableData *fetch, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot,
							bool *call_again, bool *all_dead);
extern TableScanDesc begin_bitmap_scan(Relation relation, Snapshot snapshot);
extern void restart_bitmap_scan(TableScanDesc scan);
#if PG_VERSION_NUM >= 180000
extern bool next_bitmap_row(TableScanDesc scan, TupleTableSlot *slot, bool *recheck, uint64 *lossy_pages, uint64 *exact_pages);
#else
extern bool next_bitmap_block(TableScanDesc scan, TBMIterateResult *block);
extern bool next_bitmap_row(TableScanDesc scan, TBMIterateResult *block, TupleTableSlot *slot);
#endif

/* index_builds.c */
extern double scan_for_index_build(Relation table, Relation index, IndexInfo *info, bool may_sync, bool any_visible,
								   bool progress, BlockNumber start, BlockNumber blocks, IndexBuildCallback callback,
								   void *state, TableScanDesc given);
extern void scan_for_validation(Relation table, Relation index, IndexInfo *info, Snapshot snapshot, ValidateIndexState *state);
extern void index_scanned_rows(Relation table, Snapshot snapshot);

/* index_vacuum.c */
extern TransactionId find_dead_entries(Relation relation, TM_IndexDeleteOp *request);
extern void vacuum_indexes(Relation relation, VacuumParams *parameters, BufferAccessStrategy strategy);

#endif
