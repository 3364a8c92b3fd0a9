/* Removes the index entries of rows that no snapshot can see. */
#include "method/method.h"

#include "access/table.h"
#include "access/transam.h"
#include "miscadmin.h"

#define SAMPLE_STEP 32

typedef struct Sweep
{
	Oid			relid;
	HTAB	   *live;			/* of the chunks that have been looked at */
} Sweep;

/* A bulk update has a live duplicate of every key, and to look at them all would cost more than the update. */
static bool
sample_has_dead_row(Relation relation, TM_IndexDeleteOp *request)
{
	int			seen = 0;
	TransactionId removed_by;

	for (TM_IndexDelete *entry = request->deltids; entry < request->deltids + request->ndeltids; entry++)
		if (request->status[entry->id].promising && seen++ % SAMPLE_STEP == 0 &&
			row_is_dead(RelationGetRelid(relation), row_of_tid(&entry->tid), &removed_by))
			return true;
	return seen < SAMPLE_STEP;
}

/* For an index page that is about to be split. Returns what a standby's queries must have seen. */
TransactionId
find_dead_entries(Relation relation, TM_IndexDeleteOp *request)
{
	TransactionId latest = InvalidTransactionId;

	if (request->bottomup && !sample_has_dead_row(relation, request))
		return latest;
	for (TM_IndexDelete *entry = request->deltids; entry < request->deltids + request->ndeltids; entry++)
	{
		TM_IndexStatus *status = &request->status[entry->id];
		TransactionId removed_by;

		if (!status->knowndeletable && !status->promising)
			continue;
		status->knowndeletable |= row_is_dead(RelationGetRelid(relation), row_of_tid(&entry->tid), &removed_by);
		if (TransactionIdFollows(removed_by, latest))
			latest = removed_by;
	}
	return latest;
}

/* VACUUM tells a standby nothing, so this leaves the rows whose tombstones have yet to be vacuumed. */
static bool
is_gone(ItemPointer tid, void *state)
{
	Sweep	   *sweep = state;
	int64		row = row_of_tid(tid);
	int64		number = row / CHUNK_ROWS;
	bool		found;
	Chunk	   *chunk = hash_search(sweep->live, &number, HASH_ENTER, &found);
	TransactionId removed_by;

	if (!found)
		read_live_rows(sweep->relid, number, NULL, true, &(Bits) {0}, &chunk->rows);
	return !has_bit(&chunk->rows, row) && row_is_dead(sweep->relid, row, &removed_by) && !TransactionIdIsValid(removed_by);
}

static void
vacuum_store(Store store, VacuumParams parameters, BufferAccessStrategy strategy)
{
	Relation	table = open_store(store, AccessShareLock);

	parameters.options = VACOPT_VACUUM;
	parameters.truncate = VACOPTVALUE_DISABLED;
	parameters.nworkers = -1;
	if (ConditionalLockRelation(table, ShareUpdateExclusiveLock))
	{
		table_relation_vacuum(table, &parameters, strategy);
		UnlockRelation(table, ShareUpdateExclusiveLock);
	}
	table_close(table, NoLock);
}

void
vacuum_indexes(Relation relation, VacuumParams *parameters, BufferAccessStrategy strategy)
{
	Relation   *indexes;
	int			count;

	if (parameters->index_cleanup == VACOPTVALUE_DISABLED || !is_indexed(relation))
		return;
	vacuum_store(ROW_CHANGES, *parameters, strategy);
	vacuum_store(LIVE_ROWS, *parameters, strategy);
	vac_open_indexes(relation, RowExclusiveLock, &count, &indexes);

	Sweep		sweep = {RelationGetRelid(relation), new_row_set()};

	for (int i = 0; i < count; i++)
	{
		IndexVacuumInfo info = {.index = indexes[i], .estimated_count = true, .message_level = DEBUG2,
		.num_heap_tuples = relation->rd_rel->reltuples, .strategy = strategy};

#if PG_VERSION_NUM >= 160000
		info.heaprel = relation;
#endif
		index_vacuum_cleanup(&info, index_bulk_delete(&info, NULL, is_gone, &sweep));
	}
	vac_close_indexes(count, indexes, NoLock);
}
