/* A row's values by its TID, from wherever that is quickest. They never change, so any place is right. */
#include "table/table.h"

#include "executor/executor.h"

/* The entry of a row that has been published still serves, unless its TOAST may be vacuumed meanwhile. */
static bool
is_safe_to_read(ChangeScan *scan)
{
	return !VARATT_IS_EXTERNAL(DatumGetPointer(scan->tuple)) ||
		(ActiveSnapshotSet() && (!TransactionIdIsValid(HeapTupleHeaderGetRawXmax(scan->entries.entry->t_data)) ||
								 entry_is_visible(&scan->entries, SnapshotSelf) ||
								 (IsMVCCSnapshot(GetActiveSnapshot()) && entry_is_visible(&scan->entries, GetActiveSnapshot()))));
}

static bool
fetch_buffered_row(Relation relation, int64 row, TupleTableSlot *slot)
{
	HeapTuple	tuple = NULL;
	ChangeScan	scan;

	begin_changes(&scan, RelationGetRelid(relation), row, row, false);
	scan.has_groups_left = false;
	while (!tuple && next_change(&scan))
		if (scan.tuple && scan.file_number == FILE_NUMBER(relation) && is_safe_to_read(&scan))
			tuple = buffered_tuple(&scan);
	end_changes(&scan);
	if (tuple)
		ExecForceStoreHeapTuple(tuple, slot, true);
	return tuple != NULL;
}

static bool
identified(bool found, Relation relation, int64 row, TupleTableSlot *slot)
{
	tid_of_row(&slot->tts_tid, row);
	slot->tts_tableOid = RelationGetRelid(relation);
	return found;
}

bool
fetch_nearby_row(Relation relation, int64 row, TupleTableSlot *slot)
{
	return identified(fetch_kept_row(relation, row, slot) || read_from_block(relation, row, slot, false) ||
					  fetch_buffered_row(relation, row, slot) || read_from_block(relation, row, slot, true),
					  relation, row, slot);
}

/* A uniqueness check, or a writer that has waited, comes to rows that are newer than its snapshot. */
bool
fetch_row(Relation relation, int64 row, TupleTableSlot *slot)
{
	return fetch_nearby_row(relation, row, slot) ||
		identified((ActiveSnapshotSet() && request_row(relation, row, GetActiveSnapshot(), slot)) ||
				   request_row(relation, row, latest_snapshot(), slot), relation, row, slot);
}
