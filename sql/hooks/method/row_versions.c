/* The callbacks that read, write and lock one row. */
#include "method/method.h"

#include "access/sysattr.h"
#include "executor/executor.h"
#include "pgstat.h"
#include "utils/datum.h"

/* Of the insertion that ON CONFLICT is trying. */
static NewRow speculative;

/* Without an index, no record says since when a row exists. Whoever has its TID has seen it. */
static bool
is_visible(Relation relation, int64 row, Snapshot snapshot)
{
	bool		is_dead;

	return snapshot->snapshot_type == SNAPSHOT_ANY || row_is_visible(relation, row, snapshot, !is_indexed(relation), &is_dead);
}

bool
fetch_row_version(Relation relation, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot)
{
	return is_visible(relation, row_of_tid(tid), snapshot) && fetch_row(relation, row_of_tid(tid), slot);
}

bool
tid_is_valid(TableScanDesc scan, ItemPointer tid)
{
	return ItemPointerIsValid(tid) && ItemPointerGetOffsetNumber(tid) <= 1 << ROW_OFFSET_BITS;
}

void
get_latest_tid(TableScanDesc scan, ItemPointer tid)
{
	tid_of_row(tid, latest_version(RelationGetRelid(scan->rs_rd), row_of_tid(tid), scan->rs_snapshot));
}

bool
satisfies_snapshot(Relation relation, TupleTableSlot *slot, Snapshot snapshot)
{
	return is_visible(relation, row_of_tid(&slot->tts_tid), snapshot);
}

void
insert_row(Relation relation, TupleTableSlot *slot, CommandId command, int options, struct BulkInsertStateData *bulk)
{
	NewRow		new = name_new_row(relation, command, ALONE);

	store_new_row(relation, slot, &new);
	pgstat_count_heap_insert(relation, 1);
}

void
insert_rows(Relation relation, TupleTableSlot **slots, int count, CommandId command, int options,
			struct BulkInsertStateData *bulk)
{
	Arrival		arrival = count > writable_pending(relation)->traits.few_rows ? IN_BULK : ALONE;

	for (int i = 0; i < count; i++)
	{
		NewRow		new = name_new_row(relation, command, arrival);

		store_new_row(relation, slots[i], &new);
	}
	pgstat_count_heap_insert(relation, count);
}

void
insert_speculatively(Relation relation, TupleTableSlot *slot, CommandId command, int options,
					 struct BulkInsertStateData *bulk, uint32 token)
{
	speculative = name_new_row(relation, command, SPECULATIVE);
	speculative.token = token;
	store_new_row(relation, slot, &speculative);
}

void
complete_speculation(Relation relation, TupleTableSlot *slot, uint32 token, bool succeeded)
{
	if (token != speculative.token)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("an index expression cannot run INSERT ... ON CONFLICT on an Iceberg table"));
	end_speculation(relation, slot, &speculative, succeeded);
	pgstat_count_heap_insert(relation, succeeded);
}

/* For a table without indexes. A row in a file counts as new if the table has any file that the snapshot lacks. */
static bool
may_be_newer(Relation relation, int64 row, Snapshot snapshot)
{
	Oid			relid = RelationGetRelid(relation);
	bool		is_dead;

	if (is_own_row(relid, row) || row_is_visible(relation, row, snapshot, false, &is_dead))
		return false;
	return read_pointer(relid, snapshot).next_row != read_pointer(relid, SnapshotSelf).next_row ||
		row_is_visible(relation, row, SnapshotSelf, false, &is_dead);
}

/* A foreign key's action must fail, and not change a row that its transaction cannot see. */
static bool
fails_crosscheck(Relation relation, int64 row, Snapshot crosscheck)
{
	if (!crosscheck || is_own_row(RelationGetRelid(relation), row))
		return false;
	return is_indexed(relation) ? !is_visible(relation, row, crosscheck) : may_be_newer(relation, row, crosscheck);
}

static TM_Result
remove_row(Claim *claim, Snapshot crosscheck, TM_FailureData *failure)
{
	bool		is_unseen = fails_crosscheck(claim->table, claim->row, crosscheck);
	TM_Result	result = claim_for_transaction(claim, failure);

	if (result == TM_Invisible)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE), errmsg("attempted to change an invisible row"));
	return result == TM_Ok && is_unseen ? TM_Updated : result;
}

TM_Result
delete_row(Relation relation, ItemPointer tid, CommandId command, Snapshot snapshot, Snapshot crosscheck,
		   bool wait, TM_FailureData *failure, bool changing_partition)
{
	Claim		claim = {relation, row_of_tid(tid), command, LockTupleExclusive, LockWaitBlock, true,
	changing_partition ? MOVED_AWAY : NO_SUCCESSOR};
	TM_Result	result = remove_row(&claim, crosscheck, failure);

	if (result == TM_Ok)
		pgstat_count_heap_delete(relation);
	return result;
}

/* One that a foreign key could refer to. */
static bool
changes_key(Relation relation, int64 row, TupleTableSlot *new)
{
	Bitmapset  *keys = RelationGetIndexAttrBitmap(relation, INDEX_ATTR_BITMAP_KEY);

	if (!keys)
		return false;

	TupleTableSlot *old = MakeSingleTupleTableSlot(RelationGetDescr(relation), &TTSOpsVirtual);
	bool		differs = !fetch_row(relation, row, old);

	slot_getallattrs(new);
	for (int member = -1; !differs && (member = bms_next_member(keys, member)) >= 0;)
	{
		int			i = member + FirstLowInvalidHeapAttributeNumber - 1;
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(relation), i);

		differs = old->tts_isnull[i] != new->tts_isnull[i] ||
			(!new->tts_isnull[i] && !datum_image_eq(old->tts_values[i], new->tts_values[i], column->attbyval, column->attlen));
	}
	ExecDropSingleTupleTableSlot(old);
	bms_free(keys);
	return differs;
}

TM_Result
update_row(Relation relation, ItemPointer tid, TupleTableSlot *slot, CommandId command, Snapshot snapshot,
		   Snapshot crosscheck, bool wait, TM_FailureData *failure, LockTupleMode *mode, TU_UpdateIndexes *indexes)
{
	int64		row = row_of_tid(tid);

	*mode = changes_key(relation, row, slot) ? LockTupleExclusive : LockTupleNoKeyExclusive;

	NewRow		new = name_new_row(relation, command, ALONE);
	Claim		claim = {relation, row, command, *mode, LockWaitBlock, true, new.row};
	TM_Result	result = remove_row(&claim, crosscheck, failure);

	*indexes = result == TM_Ok ? TU_All : TU_None;
	if (result != TM_Ok)
		return result;
	store_new_row(relation, slot, &new);
	if (claim.was_locked)
		mark_as_locked(slot);
	count_update(relation);
	return TM_Ok;
}

TM_Result
lock_row(Relation relation, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot, CommandId command,
		 LockTupleMode mode, LockWaitPolicy wait, uint8 flags, TM_FailureData *failure)
{
	int64		first = row_of_tid(tid);
	Claim		claim = {relation, first, command, mode, wait, false, NO_SUCCESSOR};
	TM_Result	result;

	while ((result = claim_for_transaction(&claim, failure)) == TM_Updated && (flags & TUPLE_LOCK_FLAG_FIND_LAST_VERSION))
	{
		if (ItemPointerIndicatesMovedPartitions(&failure->ctid))
			ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("tuple to be locked was already moved to another partition due to concurrent update"));
		claim.row = row_of_tid(&failure->ctid);
	}

	/* Of the versions that this transaction has made of a rival's, the last tells whether a trigger was at work. */
	while (result == TM_SelfModified && claim.row != first && !ItemPointerIndicatesMovedPartitions(&failure->ctid) &&
		   row_of_tid(&failure->ctid) != claim.row)
	{
		TM_FailureData later;

		claim.row = row_of_tid(&failure->ctid);
		if (claim_for_transaction(&claim, &later) == TM_SelfModified)
			*failure = later;
	}
	failure->traversed = claim.row != first;
	tid_of_row(tid, claim.row);

	/* Not lazily, since EvalPlanQual gives the slot to scans that expect a virtual one. */
	if (result == TM_Ok)
		return fetch_row(relation, claim.row, slot) ? TM_Ok : TM_Deleted;
	store_lazily(slot, relation, claim.row, InvalidTransactionId);
	return result;
}
