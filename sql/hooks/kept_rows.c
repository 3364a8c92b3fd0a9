/*
 * Rows that UPDATE, MERGE and triggers fetch again by TID, in any order and until commit. They go
 * to a log whose tail is in memory and the rest in a temporary file; its index takes 8 bytes a row.
 */
#include "table.h"

#include "access/heaptoast.h"
#include "access/htup_details.h"
#include "executor/executor.h"
#include "pgstat.h"
#include "storage/fd.h"
#include "utils/resowner.h"

#define TAIL_BYTES (4 << 20)
#define OFFSET_MASK ((1 << ROW_OFFSET_BITS) - 1)

typedef struct RowBlock
{
	BlockNumber number;
	int			count;
	uint8		present[(OFFSET_MASK + 1) / 8];
	uint64	   *entries;		/* the position in the log, above the row's offset */
} RowBlock;

typedef struct KeptRows
{
	HTAB	   *blocks;
	File		file;
	int64		written;
	StringInfoData tail;
} KeptRows;

static KeptRows *
kept_rows(Pending *pending)
{
	if (pending->kept)
		return pending->kept;

	MemoryContext outer = MemoryContextSwitchTo(pending_memory());
	HASHCTL		options = {.keysize = sizeof(BlockNumber), .entrysize = sizeof(RowBlock), .hcxt = CurrentMemoryContext};
	KeptRows   *kept = palloc0(sizeof(KeptRows));

	kept->blocks = hash_create("pglake kept rows", 16, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	initStringInfo(&kept->tail);
	MemoryContextSwitchTo(outer);
	return pending->kept = kept;
}

static void
spill(KeptRows *kept)
{
	ResourceOwner owner = CurrentResourceOwner;

	CurrentResourceOwner = TopTransactionResourceOwner;
	if (!kept->file)
		kept->file = OpenTemporaryFile(false);
	CurrentResourceOwner = owner;
	if (FileWrite(kept->file, kept->tail.data, kept->tail.len, kept->written,
				  WAIT_EVENT_BUFFILE_WRITE) != kept->tail.len)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not write to a temporary file: %m"));
	kept->written += kept->tail.len;
	resetStringInfo(&kept->tail);
}

static void
read_log(KeptRows *kept, int64 position, void *into, int length)
{
	if (position >= kept->written)
		memcpy(into, kept->tail.data + (position - kept->written), length);
	else if (FileRead(kept->file, into, length, position, WAIT_EVENT_BUFFILE_READ) != length)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not read from a temporary file: %m"));
}

static uint64 *
find_entry(RowBlock *block, int offset)
{
	if (!block || !(block->present[offset / 8] >> offset % 8 & 1))
		return NULL;

	uint64	   *entry = block->entries + block->count - 1;

	while ((*entry & OFFSET_MASK) != offset)
		entry--;
	return entry;
}

static uint64 *
add_entry(RowBlock *block, int offset)
{
	/* The capacity is the next power of two. */
	if (block->count == 0)
		block->entries = MemoryContextAlloc(pending_memory(), sizeof(uint64));
	else if ((block->count & (block->count - 1)) == 0)
		block->entries = repalloc(block->entries, 2 * block->count * sizeof(uint64));
	block->present[offset / 8] |= 1 << offset % 8;
	return &block->entries[block->count++];
}

/* A copy that does not depend on another table's TOAST. */
HeapTuple
self_contained_tuple(TupleTableSlot *slot)
{
	HeapTuple	copy = ExecCopySlotHeapTuple(slot);

	if (!HeapTupleHasExternal(copy))
		return copy;

	HeapTuple	flat = toast_flatten_tuple(copy, slot->tts_tupleDescriptor);

	heap_freetuple(copy);
	return flat;
}

void
keep_row(Relation relation, TupleTableSlot *slot)
{
	KeptRows   *kept = kept_rows(pending_of(relation));
	int64		row = row_of_tid(&slot->tts_tid);
	BlockNumber number = row >> ROW_OFFSET_BITS;
	int			offset = row & OFFSET_MASK;
	HeapTuple	tuple = self_contained_tuple(slot);
	bool		found;

	if (kept->tail.len >= TAIL_BYTES)
		spill(kept);

	uint64		position = kept->written + kept->tail.len;

	appendBinaryStringInfoNT(&kept->tail, (char *) &tuple->t_len, sizeof(tuple->t_len));
	appendBinaryStringInfoNT(&kept->tail, (char *) tuple->t_data, tuple->t_len);
	heap_freetuple(tuple);

	RowBlock	   *block = hash_search(kept->blocks, &number, HASH_ENTER, &found);

	if (!found)
		*block = (RowBlock) {number};

	uint64	   *entry = find_entry(block, offset);

	*(entry ? entry : add_entry(block, offset)) = position << ROW_OFFSET_BITS | offset;
}

bool
fetch_kept_row(Relation relation, int64 row, TupleTableSlot *slot)
{
	KeptRows   *kept = pending_of(relation)->kept;
	BlockNumber number = row >> ROW_OFFSET_BITS;
	uint64	   *entry = kept ? find_entry(hash_search(kept->blocks, &number, HASH_FIND, NULL), row & OFFSET_MASK) : NULL;
	uint32		length;

	if (!entry)
		return false;
	read_log(kept, *entry >> ROW_OFFSET_BITS, &length, sizeof(length));

	HeapTuple	tuple = palloc(HEAPTUPLESIZE + length);

	*tuple = (HeapTupleData) {.t_len = length, .t_data = (HeapTupleHeader) ((char *) tuple + HEAPTUPLESIZE)};
	read_log(kept, (*entry >> ROW_OFFSET_BITS) + sizeof(length), tuple->t_data, length);
	ExecForceStoreHeapTuple(tuple, slot, true);
	return true;
}

void
close_kept_rows(Pending *pending)
{
	if (pending->kept && pending->kept->file)
		FileClose(pending->kept->file);
	pending->kept = NULL;
}
