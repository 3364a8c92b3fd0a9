/*
 * A block is a file with the rows of one chunk, which the sidecar has written and backends map:
 * a checksum, and then a batch whose first column has the TIDs in order. It may lack any row.
 */
#include "table/table.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "access/sysattr.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/memutils.h"

#define MAPPED_BLOCKS 4096
#define KEPT_READERS 16

typedef struct RowBlock
{
	Oid			file_number;
	uint64		token;
	int64		chunk;
	uint64	   *words;			/* NULL if nothing is mapped */
	size_t		size;
} RowBlock;

typedef struct KeptReader
{
	Oid			relid;
	uint64		generation;
	Traits		traits;
	MemoryContext memory;
	BatchReader *reader;
} KeptReader;

static RowBlock blocks[MAPPED_BLOCKS];

/* Each sidecar has its own, since TIDs that were taken just before a crash are given again. */
static char folder[MAXPGPATH];

void
set_block_folder(const char *named)
{
	strlcpy(folder, named, sizeof(folder));
}

/* How the names of a table's blocks begin. Empty if it can have none. */
char *
block_prefix(Relation relation)
{
	Traits		traits = traits_of(RelationGetRelid(relation));

	return !traits.has_tids || table_is_changing(RelationGetRelid(relation)) ? "" :
		psprintf("%u-%u-%u-" UINT64_FORMAT, MyDatabaseId, RelationGetRelid(relation), FILE_NUMBER(relation), traits.token);
}

static KeptReader *
reader_for(Relation relation)
{
	static KeptReader readers[KEPT_READERS];
	Oid			relid = RelationGetRelid(relation);
	KeptReader *kept = &readers[relid % 251 % KEPT_READERS];
	uint64		generation = schema_generation;

	if (likely(kept->relid == relid && kept->generation == generation))
		return kept;

	Traits		traits = traits_of(relid);
	MemoryContext memory = kept->memory ? kept->memory :
		AllocSetContextCreate(TopMemoryContext, "pglake block reader", ALLOCSET_SMALL_SIZES);

	*kept = (KeptReader) {.memory = memory};
	MemoryContextReset(memory);

	MemoryContext outer = MemoryContextSwitchTo(memory);
	TupleDesc	descriptor = RelationGetDescr(relation);

	*kept = (KeptReader) {relid, generation, traits, memory,
	reader_create(descriptor, lcons_int(SelfItemPointerAttributeNumber, stored_attnums(descriptor)))};
	MemoryContextSwitchTo(outer);
	return kept;
}

/* The first word is the sum of the others. */
static bool
is_intact(const uint64 *words, size_t size)
{
	uint64		sum = 1;

	for (size_t i = 1; i < size / sizeof(uint64); i++)
		sum += words[i];
	return sum == words[0];
}

/* The sidecar may have written it anew since it was last mapped. */
static bool
map_block(RowBlock *block, RowBlock wanted, Relation relation)
{
	char	   *prefix = block_prefix(relation);
	char		path[2 * MAXPGPATH];
	struct stat status;

	snprintf(path, sizeof(path), "%s/%s-" INT64_FORMAT, folder, prefix, wanted.chunk);

	int			file = *prefix ? OpenTransientFile(path, O_RDONLY) : -1;

	if (*prefix)
		pfree(prefix);
	if (file < 0)
		return false;
	wanted.size = fstat(file, &status) == 0 ? status.st_size : 0;
	wanted.words = mmap(NULL, wanted.size, PROT_READ, MAP_SHARED, file, 0);
	CloseTransientFile(file);
	if (wanted.words == MAP_FAILED)
		return false;
	if (!is_intact(wanted.words, wanted.size))
	{
		munmap(wanted.words, wanted.size);
		return false;
	}
	if (block->words)
		munmap(block->words, block->size);
	*block = wanted;
	return true;
}

/* -1 if the batch lacks the row. */
static int
position_in(const BatchHeader *batch, int64 row)
{
	const int64 *tids = (const int64 *) ((const ArrayHeader *) (batch + 1) + batch->arrays);
	int			low = 0,
				high = Min(row % CHUNK_ROWS, batch->rows - 1);

	if (tids[high] == row)
		return high;
	while (low < high)
	{
		int			middle = (low + high) / 2;

		if (tids[middle] < row)
			low = middle + 1;
		else
			high = middle;
	}
	return tids[low] == row ? low : -1;
}

bool
read_from_block(Relation relation, int64 row, TupleTableSlot *slot, bool may_open)
{
	if (!*folder || table_is_changing(RelationGetRelid(relation)))
		return false;

	KeptReader *kept = reader_for(relation);
	RowBlock	wanted = {FILE_NUMBER(relation), kept->traits.token, row / CHUNK_ROWS};
	RowBlock   *block = &blocks[(wanted.token + wanted.chunk) % MAPPED_BLOCKS];

	if (!kept->traits.has_tids ||
		(may_open ? !map_block(block, wanted, relation) :
		 !block->words || block->file_number != wanted.file_number || block->token != wanted.token || block->chunk != wanted.chunk))
		return false;

	StringInfoData batch = {.data = (char *) (block->words + 1), .len = block->size - sizeof(uint64)};
	int			position = position_in((BatchHeader *) batch.data, row);

	if (position < 0)
		return false;
	reader_load_row(kept->reader, &batch, position);
	reader_next(kept->reader, slot);
	ExecMaterializeSlot(slot);
	return true;
}
