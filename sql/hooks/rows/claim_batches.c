/*
 * A command that claims many rows collects its claims in memory, and records them together. Meanwhile
 * it has the table's claims lock, so what it has read of other transactions' claims stays true.
 */
#include "rows/rows.h"

#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/timestamp.h"

/* Claims of one command before it starts a batch, and for how long a batch keeps other writers waiting. */
#define SINGLE_CLAIMS 256
#define BATCH_MILLISECONDS 100
#define CLAIMS_BETWEEN_CLOCKS 64

typedef struct ChunkClaims
{
	int64		number;
	Bits		contested;		/* by a recorded change, which the claim must weigh */
	Bits		removed;
	Bits		locked;
	bool		has_live;
	Bits		live;
} ChunkClaims;

typedef struct Batch
{
	MemoryContext memory;
	Oid			relid;
	CommandId	command;
	SubTransactionId subtransaction;
	ResourceOwner owner;
	TimestampTz deadline;
	int64		first_new_row;	/* from here on, rows may have changes that a chunk was read without */
	int64		claims;
	HTAB	   *chunks;
	ChunkClaims *last_chunk;
	Spans		removals;
	Spans		locks;
} Batch;

/* One table at a time, or two commands could each hold the lock that the other wants next. */
static Batch *open_batch;
static CommandId counted_command;
static int64 counted_claims;

static Batch *
batch_of(Oid relid)
{
	return open_batch && open_batch->relid == relid ? open_batch : NULL;
}

static void
with_owner(Batch *batch, void (*action) (Oid, TableLock, LOCKMODE))
{
	ResourceOwner outer = CurrentResourceOwner;

	CurrentResourceOwner = batch->owner;
	action(batch->relid, CLAIMS_LOCK, ExclusiveLock);
	CurrentResourceOwner = outer;
}

/* A batch of an outer subtransaction must wait: a rollback of this one would take its entries along. */
void
write_claim_batch(void)
{
	Batch	   *batch = open_batch;

	if (!batch || batch->subtransaction != GetCurrentSubTransactionId())
		return;
	record_changes(batch->relid, ROW_LOCKED, &batch->locks, batch->command, false);
	record_changes(batch->relid, ROW_REMOVED, &batch->removals, batch->command, true);
	with_owner(batch, unlock_part);
	open_batch = NULL;
	MemoryContextDelete(batch->memory);
}

/* Before a wait, and wherever a statement starts or stops running. */
void
write_claims(void)
{
	write_claim_batch();
	counted_claims = 0;
}

static Batch *
begin_batch(Claim *claim)
{
	if (open_batch)
	{
		write_claims();
		return NULL;
	}

	MemoryContext memory = AllocSetContextCreate(TopTransactionContext, "pglake claims", ALLOCSET_DEFAULT_SIZES);
	Batch	   *batch = MemoryContextAlloc(memory, sizeof(Batch));
	HASHCTL		options = {.keysize = sizeof(int64), .entrysize = sizeof(ChunkClaims), .hcxt = memory};

	*batch = (Batch) {memory, RelationGetRelid(claim->table), claim->command, GetCurrentSubTransactionId(),
	CurTransactionResourceOwner, .removals = {memory}, .locks = {memory}};
	GetCurrentTransactionId();
	lock_part(batch->relid, WRITERS_LOCK, RowShareLock);
	with_owner(batch, lock_part);
	batch->deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), BATCH_MILLISECONDS);
	batch->first_new_row = Min(claim->next_own_row, claim->has_rivals ? next_tid(claim->table) : MOST_TIDS);
	batch->chunks = hash_create("pglake claims", 64, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	return open_batch = batch;
}

static void
read_chunk(Batch *batch, ChunkClaims *chunk)
{
	int64		first = chunk->number * CHUNK_ROWS;
	ChangeScan	scan;

	begin_changes(&scan, batch->relid, first, first + CHUNK_ROWS - 1, false);
	while (next_change(&scan))
	{
		bool		matters = scan.kind == ROW_ADDED ? scan.is_mine && scan.command >= batch->command :
			scan.kind == ROW_REMOVED || !scan.is_mine;

		for (Span *span = scan.spans; matters && span < scan.spans + scan.span_count; span++)
			for (int64 row = span->first; row < span->first + span->count; row++)
				set_bit(&chunk->contested, row);
	}
	end_changes(&scan);
}

static ChunkClaims *
chunk_of(Batch *batch, int64 row)
{
	int64		number = row / CHUNK_ROWS;
	bool		found;

	if (batch->last_chunk && batch->last_chunk->number == number)
		return batch->last_chunk;

	ChunkClaims *chunk = hash_search(batch->chunks, &number, HASH_ENTER, &found);

	if (!found)
	{
		*chunk = (ChunkClaims) {number};
		read_chunk(batch, chunk);
	}
	return batch->last_chunk = chunk;
}

/* An upsert locks a row and then updates it. The tombstone then serves for both. */
static LockTupleMode
take_back_lock(Batch *batch, int64 row)
{
	Span	   *last = batch->locks.count ? &batch->locks.items[batch->locks.count - 1] : NULL;

	if (!last || last->first + last->count - 1 != row)
		return LockTupleKeyShare;
	if (--last->count == 0)
		batch->locks.count--;
	return last->mode;
}

static Batched
add_claim(Batch *batch, Claim *claim)
{
	ChunkClaims *chunk = chunk_of(batch, claim->row);

	if (has_bit(&chunk->removed, claim->row))
		return ALREADY_REMOVED;
	if (has_bit(&chunk->contested, claim->row) || claim->row >= batch->first_new_row ||
		batch->command != claim->command || batch->subtransaction != GetCurrentSubTransactionId())
	{
		set_bit(&chunk->contested, claim->row);
		return NOT_BATCHED;
	}
	claim->was_locked = has_bit(&chunk->locked, claim->row);

	LockTupleMode held = claim->was_locked ? take_back_lock(batch, claim->row) : LockTupleKeyShare;

	set_bit(claim->removes ? &chunk->removed : &chunk->locked, claim->row);
	add_span(claim->removes ? &batch->removals : &batch->locks,
			 (Span) {claim->row, claim->removes ? claim->successor : NO_SUCCESSOR, 1, Max(claim->mode, held)});
	return BATCHED;
}

/* `removed_by` is for ALREADY_REMOVED. */
Batched
batch_claim(Claim *claim, CommandId *removed_by)
{
	Batch	   *batch = batch_of(RelationGetRelid(claim->table));

	if (batch && ++batch->claims % CLAIMS_BETWEEN_CLOCKS == 0 && GetCurrentTimestamp() > batch->deadline)
	{
		write_claim_batch();
		batch = batch_of(RelationGetRelid(claim->table));
	}
	if (counted_command != claim->command)
		counted_claims = 0;
	counted_command = claim->command;
	if (!batch && ++counted_claims > SINGLE_CLAIMS)
		batch = begin_batch(claim);
	if (!batch)
		return NOT_BATCHED;
	*removed_by = batch->command;
	return add_claim(batch, claim);
}

void
expect_many_claims(CommandId command)
{
	counted_command = command;
	counted_claims = SINGLE_CLAIMS;
}

/* The command that has removed the row without recording that yet, or InvalidCommandId. */
CommandId
batched_removal(Oid relid, int64 row)
{
	Batch	   *batch = batch_of(relid);
	int64		number = row / CHUNK_ROWS;
	ChunkClaims *chunk = batch ? hash_search(batch->chunks, &number, HASH_FIND, NULL) : NULL;

	return chunk && has_bit(&chunk->removed, row) ? batch->command : InvalidCommandId;
}

/* Whether the row is in a file, and nobody has removed it. Nobody else can while the batch is open. */
bool
is_live_in_batch(Oid relid, int64 row)
{
	Batch	   *batch = batch_of(relid);

	if (!batch || row >= batch->first_new_row)
		return false;

	ChunkClaims *chunk = chunk_of(batch, row);

	if (!chunk->has_live)
	{
		Snapshot	latest = RegisterSnapshot(GetLatestSnapshot());

		read_live_rows(relid, chunk->number, latest, false, &chunk->live, &(Bits) {0});
		UnregisterSnapshot(latest);
		chunk->has_live = true;
	}
	return has_bit(&chunk->live, row) && !has_bit(&chunk->contested, row) && !has_bit(&chunk->removed, row);
}

void
add_batched_removals(Oid relid, CommandId before, Spans *spans)
{
	Batch	   *batch = batch_of(relid);

	for (int i = 0; batch && batch->command < before && i < batch->removals.count; i++)
		add_span(spans, batch->removals.items[i]);
}

/* For a rollback, which releases the lock. */
void
forget_claims(SubTransactionId from)
{
	if (open_batch && open_batch->subtransaction >= from)
		open_batch = NULL;
	counted_claims = 0;
}
