/* From the TIDs that an index gives, one at a time or as a bitmap, to the rows that a snapshot sees. */
#include "method/method.h"

#include "miscadmin.h"
#include "pgstat.h"

#define BLOCK_ROWS (1 << ROW_OFFSET_BITS)

typedef struct BitmapScan
{
	TableScanDescData base;
	int64		first_row;		/* of the current block */
	bool		is_lossy;
	int			count;
	int			next;
	OffsetNumber offsets[MaxHeapTuplesPerPage];
} BitmapScan;

IndexFetchTableData *
begin_index_fetch(Relation relation)
{
	IndexFetchTableData *fetch = palloc(sizeof(IndexFetchTableData));

	fetch->rel = relation;
	return fetch;
}

void
reset_index_fetch(IndexFetchTableData *fetch)
{
}

void
end_index_fetch(IndexFetchTableData *fetch)
{
	pfree(fetch);
}

bool
fetch_for_index(IndexFetchTableData *fetch, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot,
				bool *call_again, bool *all_dead)
{
	int64		row = row_of_tid(tid);
	bool		is_dead = false;

	/* A branch's keys are checked when it is published. Its entries are those of rows that never were. */
	bool		is_visible = !is_on_branch(RelationGetRelid(fetch->rel)) &&
		row_is_visible(fetch->rel, row, snapshot, false, &is_dead);

	*call_again = false;
	if (all_dead)
		*all_dead = is_dead && !is_visible;
	if (is_visible)
		store_lazily(slot, fetch->rel, row, snapshot->snapshot_type == SNAPSHOT_DIRTY ? snapshot->xmin : InvalidTransactionId);
	return is_visible;
}

TableScanDesc
begin_bitmap_scan(Relation relation, Snapshot snapshot)
{
	BitmapScan *scan = palloc0(sizeof(BitmapScan));

	scan->base.rs_rd = relation;
	scan->base.rs_snapshot = snapshot;
	scan->base.rs_flags = SO_TYPE_BITMAPSCAN;
	return &scan->base;
}

void
restart_bitmap_scan(TableScanDesc scan)
{
	((BitmapScan *) scan)->count = ((BitmapScan *) scan)->next = 0;
}

/* A negative count stands for all rows of the block. */
static void
begin_block(BitmapScan *scan, BlockNumber block, int count)
{
	scan->first_row = (int64) block * BLOCK_ROWS;
	scan->is_lossy = count < 0;
	scan->count = scan->is_lossy ? BLOCK_ROWS : count;
	scan->next = 0;
}

static bool
next_in_block(BitmapScan *scan, TupleTableSlot *slot)
{
	Relation	relation = scan->base.rs_rd;
	bool		is_dead;

	while (scan->next < scan->count)
	{
		int64		row = scan->first_row + (scan->is_lossy ? scan->next : scan->offsets[scan->next] - 1);

		scan->next++;
		if (!row_is_visible(relation, row, scan->base.rs_snapshot, false, &is_dead))
			continue;

		/* A command announces TIDs that it may never use, and only a lossy bitmap comes to those. */
		if (!scan->is_lossy)
			store_lazily(slot, relation, row, InvalidTransactionId);
		else if (!fetch_row(relation, row, slot))
			continue;
		pgstat_count_heap_fetch(relation);
		return true;
	}
	return false;
}

#if PG_VERSION_NUM >= 180000

bool
next_bitmap_row(TableScanDesc base, TupleTableSlot *slot, bool *recheck, uint64 *lossy_pages, uint64 *exact_pages)
{
	BitmapScan *scan = (BitmapScan *) base;
	TBMIterateResult block;

	while (!next_in_block(scan, slot))
	{
		CHECK_FOR_INTERRUPTS();
		if (!tbm_iterate(&base->st.rs_tbmiterator, &block))
			return false;
		begin_block(scan, block.blockno, block.lossy ? -1 : tbm_extract_page_tuple(&block, scan->offsets, lengthof(scan->offsets)));
		*recheck = block.recheck;
		++*(block.lossy ? lossy_pages : exact_pages);
	}
	return true;
}

#else

bool
next_bitmap_block(TableScanDesc base, TBMIterateResult *block)
{
	BitmapScan *scan = (BitmapScan *) base;

	begin_block(scan, block->blockno, block->ntuples);
	memcpy(scan->offsets, block->offsets, Max(block->ntuples, 0) * sizeof(OffsetNumber));
	return true;
}

bool
next_bitmap_row(TableScanDesc base, TBMIterateResult *block, TupleTableSlot *slot)
{
	return next_in_block((BitmapScan *) base, slot);
}

#endif
