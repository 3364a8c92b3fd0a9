/*
 * Rows that UPDATE, MERGE and triggers fetch again by TID, in any order and until commit. They go
 * to one log, whose tail is in memory and the rest in a temporary file. Each table has an index
 * into it, which takes 8 bytes a row.
 */
#include "table/table.h"

#include "access/heaptoast.h"
#include "access/htup_details.h"
#include "executor/executor.h"
#include "pgstat.h"
#include "storage/fd.h"
#include "utils/resowner.h"

#if PG_VERSION_NUM < 170000
#define hashRowType hashTupleDesc
#endif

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
	uint32		row_type;
	uint64		generation;		/* the schema_generation in which that was last seen */
	HTAB	   *blocks;
} KeptRows;

typedef struct RowLog
{
	File		file;
	int64		written;
	StringInfoData tail;
} RowLog;

/* Rows are forgotten when the columns change, which Postgres refuses while a trigger needs them. */
static KeptRows *
kept_rows(Relation relation)
{
	Pending    *pending = pending_of(relation);
	KeptRows   *kept = pending->kept;

	if (likely(kept && kept->generation == schema_generation))
		return kept;
	if (!kept || kept->row_type != hashRowType(RelationGetDescr(relation)))
	{
		kept = MemoryContextAlloc(pending_memory(), sizeof(KeptRows));
		kept->row_type = hashRowType(RelationGetDescr(relation));
		kept->blocks = pending_hash("pglake kept rows", sizeof(RowBlock));
	}
	kept->generation = schema_generation;
	return pending->kept = kept;
}

static RowLog *
new_log(void)
{
	MemoryContext outer = MemoryContextSwitchTo(pending_memory());
	RowLog	   *log = palloc0(sizeof(RowLog));

	initStringInfo(&log->tail);
	MemoryContextSwitchTo(outer);
	return log;
}

static void
spill(RowLog *log)
{
	ResourceOwner owner = CurrentResourceOwner;

	CurrentResourceOwner = TopTransactionResourceOwner;
	if (!log->file)
		log->file = OpenTemporaryFile(false);
	CurrentResourceOwner = owner;
	if (FileWrite(log->file, log->tail.data, log->tail.len, log->written, WAIT_EVENT_BUFFILE_WRITE) != log->tail.len)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not write to a temporary file: %m"));
	log->written += log->tail.len;
	resetStringInfo(&log->tail);
}

/* Returns the tuple's position. Its length comes first. */
static uint64
write_log(HeapTuple tuple)
{
	RowLog	   *log = open_work.log = open_work.log ? open_work.log : new_log();

	if (log->tail.len >= TAIL_BYTES)
		spill(log);

	uint64		position = log->written + log->tail.len;

	appendBinaryStringInfoNT(&log->tail, (char *) &tuple->t_len, sizeof(tuple->t_len));
	appendBinaryStringInfoNT(&log->tail, (char *) tuple->t_data, tuple->t_len);
	return position;
}

static void
read_log(int64 position, void *into, int length)
{
	if (position >= open_work.log->written)
		memcpy(into, open_work.log->tail.data + (position - open_work.log->written), length);
	else if (FileRead(open_work.log->file, into, length, position, WAIT_EVENT_BUFFILE_READ) != length)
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
	HeapTuple	flat = HeapTupleHasExternal(copy) ? toast_flatten_tuple(copy, slot->tts_tupleDescriptor) : copy;

	if (flat != copy)
		heap_freetuple(copy);

	/* As on disk. Some releases mark a new tuple as a value of the row type, and look that up when they read it. */
	flat->t_data->t_infomask &= ~HEAP_XACT_MASK;
	return flat;
}

void
keep_row(Relation relation, TupleTableSlot *slot)
{
	KeptRows   *kept = kept_rows(relation);
	int64		row = row_of_tid(&slot->tts_tid);
	BlockNumber number = row >> ROW_OFFSET_BITS;
	int			offset = row & OFFSET_MASK;
	HeapTuple	tuple = self_contained_tuple(slot);
	uint64		position = write_log(tuple);
	bool		found;
	RowBlock	   *block = hash_search(kept->blocks, &number, HASH_ENTER, &found);

	heap_freetuple(tuple);
	if (!found)
		*block = (RowBlock) {number};

	uint64	   *entry = find_entry(block, offset);

	*(entry ? entry : add_entry(block, offset)) = position << ROW_OFFSET_BITS | offset;
}

bool
fetch_kept_row(Relation relation, int64 row, TupleTableSlot *slot)
{
	if (!open_work.log)
		return false;

	KeptRows   *kept = kept_rows(relation);
	BlockNumber number = row >> ROW_OFFSET_BITS;
	uint64	   *entry = find_entry(hash_search(kept->blocks, &number, HASH_FIND, NULL), row & OFFSET_MASK);
	uint32		length;

	if (!entry)
		return false;
	read_log(*entry >> ROW_OFFSET_BITS, &length, sizeof(length));

	HeapTuple	tuple = palloc(HEAPTUPLESIZE + length);

	*tuple = (HeapTupleData) {.t_len = length, .t_data = (HeapTupleHeader) ((char *) tuple + HEAPTUPLESIZE)};
	read_log((*entry >> ROW_OFFSET_BITS) + sizeof(length), tuple->t_data, length);
	ExecForceStoreHeapTuple(tuple, slot, true);
	return true;
}

/* An abort closes the file by itself. */
void
close_row_log(void)
{
	if (open_work.log && open_work.log->file)
		FileClose(open_work.log->file);
}
