/*
 * Collects the changes that a sync's subscription receives, and applies only the last one of each key.
 * It deletes a changed row and inserts the new one, so the old row's values need not be fetched.
 */
#include "sync/batches.h"

#include "access/genam.h"
#include "catalog/pg_subscription_rel.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "common/hashfn.h"
#include "replication/worker_internal.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

/* A small batch still has its claims in memory when it checks the new keys. Deleting by value takes a scan. */
#define BATCH_BYTES (2 << 20)
#define SCANNING_BATCH_BYTES (32 << 20)

static MemoryContext memory;
static HTAB *tables;
static bool needs_scan;

static uint32
hash_key(const void *key, Size unused)
{
	return hash_bytes((unsigned char *) ((StringInfo) key)->data, ((StringInfo) key)->len);
}

static int
compare_keys(const void *one, const void *other, Size unused)
{
	const StringInfoData *a = one,
			   *b = other;

	return a->len != b->len || memcmp(a->data, b->data, a->len) != 0;
}

HTAB *
new_text_table(Size entry_size)
{
	HASHCTL		options = {.keysize = sizeof(StringInfoData), .entrysize = entry_size, .hash = hash_key,
	.match = compare_keys, .hcxt = CurrentMemoryContext};

	return hash_create("pglake changes", 64, &options, HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
}

/*
 * No trigger may see the changes, and no column may have to keep its value. But without a key, Postgres would
 * compare the columns that the source has not sent too, and skip the change for want of a matching row.
 */
static bool
is_eligible(TableBatch *batch, LogicalRepRelMapEntry *entry)
{
	Relation	table = entry->localrel;

	for (int i = 0; table->trigdesc && i < table->trigdesc->numtriggers; i++)
	{
		Trigger    *trigger = &table->trigdesc->triggers[i];

		if (TRIGGER_FOR_ROW(trigger->tgtype) && trigger->tgenabled != TRIGGER_FIRES_ON_ORIGIN && trigger->tgenabled != TRIGGER_DISABLED)
			return false;
	}
	for (int i = 0; batch->by_key && i < table->rd_att->natts; i++)
		if (entry->attrmap->attnums[i] < 0 && !TupleDescAttr(table->rd_att, i)->attisdropped &&
			!TupleDescAttr(table->rd_att, i)->attgenerated)
			return false;
	return table->rd_rel->relkind == RELKIND_RELATION && !table->rd_rel->relrowsecurity;
}

static XLogRecPtr
ready_from(LogicalRepRelMapEntry *entry)
{
	if (am_tablesync_worker() || entry->state == SUBREL_STATE_READY)
		return InvalidXLogRecPtr;
	return entry->state == SUBREL_STATE_SYNCDONE ? entry->statelsn : PG_UINT64_MAX;
}

static void
find_key(TableBatch *batch, LogicalRepRelMapEntry *entry)
{
	Oid			oid = RelationGetReplicaIndex(entry->localrel);

	if (!OidIsValid(oid))
		return;

	Relation	index = index_open(oid, RowExclusiveLock);
	bool		is_sent = true;

	for (int i = 0; i < index->rd_index->indnkeyatts; i++)
	{
		int			place = entry->attrmap->attnums[index->rd_index->indkey.values[i] - 1];

		is_sent &= place >= 0 && bms_is_member(place, entry->remoterel.attkeys);
		batch->key = lappend_int(batch->key, place);
	}
	index_close(index, NoLock);
	if (!is_sent)
		return;
	batch->index = oid;
	batch->by_key = new_text_table(sizeof(Change));
}

/* The table's lock keeps what is found here true until the commit. */
static TableBatch *
batch_for(LogicalRepRelId id)
{
	bool		found;
	TableBatch *batch = hash_search(tables, &id, HASH_ENTER, &found);

	if (found)
		return batch;
	*batch = (TableBatch) {id};
	PushActiveSnapshot(GetTransactionSnapshot());

	LogicalRepRelMapEntry *entry = logicalrep_rel_open(id, RowExclusiveLock);

	batch->name = psprintf("%s.%s", entry->remoterel.nspname, entry->remoterel.relname);
	batch->has_old_rows = entry->remoterel.replident == REPLICA_IDENTITY_FULL;
	batch->is_ignored = am_tablesync_worker() && entry->localreloid != MyLogicalRepWorker->relid;
	batch->ready_from = ready_from(entry);
	find_key(batch, entry);
	batch->is_eligible = !batch->is_ignored && is_eligible(batch, entry);
	logicalrep_rel_close(entry, NoLock);
	PopActiveSnapshot();
	return batch;
}

static Change *
listed(TableBatch *batch, Change *change)
{
	batch->changes = lappend(batch->changes, change);
	return change;
}

/* The source sends an old key unless the new one has the same bytes, so a row keeps its key's text. */
static Change *
change_of(TableBatch *batch, LogicalRepTupleData *row, bool *found)
{
	StringInfoData key = row->colvalues[linitial_int(batch->key)];
	ListCell   *cell;

	if (list_length(batch->key) > 1)
	{
		key = (StringInfoData) {palloc0(32), 0, 32};
		foreach(cell, batch->key)
			appendBinaryStringInfo(&key, row->colvalues[lfirst_int(cell)].data, row->colvalues[lfirst_int(cell)].len + 1);
	}

	Change	   *change = hash_search(batch->by_key, &key, HASH_ENTER, found);

	if (*found)
		return change;
	*change = (Change) {key};
	return listed(batch, change);
}

static void
note_removal(TableBatch *batch, LogicalRepTupleData *row)
{
	bool		found = false;
	Change	   *change = batch->by_key ? change_of(batch, row, &found) : listed(batch, palloc0(sizeof(Change)));

	if (!found)
		change->removed = *row;
	batch->removals += !found;
	needs_scan |= !batch->by_key;
	change->added.colstatus = NULL;
}

/* A second row with the same key is left for the index to refuse. */
static void
note_addition(TableBatch *batch, LogicalRepTupleData *row)
{
	bool		found;
	Change	   *change = batch->by_key ? change_of(batch, row, &found) : NULL;

	if (!change || change->added.colstatus)
		change = listed(batch, palloc0(sizeof(Change)));
	change->added = *row;
}

/* It has its key, and no value that the source has left out as unchanged. */
static bool
is_whole(TableBatch *batch, LogicalRepTupleData *row)
{
	ListCell   *cell;

	foreach(cell, batch->by_key && row->colstatus ? batch->key : NIL)
		if (row->colstatus[lfirst_int(cell)] != LOGICALREP_COLUMN_TEXT)
			return false;
	return !row->colstatus || !memchr(row->colstatus, LOGICALREP_COLUMN_UNCHANGED, row->ncols);
}

/* For an INSERT, UPDATE or DELETE of the transaction that finished at `lsn`. False leaves it to Postgres. */
bool
batch_change(char action, StringInfo message, XLogRecPtr lsn)
{
	LogicalRepTupleData old = {0},
				new = {0};
	bool		has_old = false;

	if (!memory)
	{
		memory = AllocSetContextCreate(TopTransactionContext, "pglake batch of changes", ALLOCSET_DEFAULT_SIZES);
		tables = hash_create("pglake changed tables", 16,
							 &(HASHCTL) {.keysize = sizeof(LogicalRepRelId), .entrysize = sizeof(TableBatch), .hcxt = memory},
							 HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	}

	MemoryContext outer = MemoryContextSwitchTo(memory);
	TableBatch *batch = batch_for(action == LOGICAL_REP_MSG_INSERT ? logicalrep_read_insert(message, &new) :
								  action == LOGICAL_REP_MSG_DELETE ? logicalrep_read_delete(message, &old) :
								  logicalrep_read_update(message, &has_old, &old, &new));

	batch->lsn = lsn;
	for (int i = 0; has_old && batch->has_old_rows && i < new.ncols; i++)
		if (new.colstatus[i] == LOGICALREP_COLUMN_UNCHANGED)
		{
			new.colstatus[i] = old.colstatus[i];
			new.colvalues[i] = old.colvalues[i];
		}

	bool		is_taken = batch->is_eligible && lsn >= batch->ready_from && is_whole(batch, &old) && is_whole(batch, &new) &&
		(batch->by_key || batch->has_old_rows || action == LOGICAL_REP_MSG_INSERT);

	if (is_taken && action != LOGICAL_REP_MSG_INSERT)
		note_removal(batch, old.colstatus ? &old : &new);
	if (is_taken && action != LOGICAL_REP_MSG_DELETE)
		note_addition(batch, &new);
	is_taken |= batch->is_ignored;
	MemoryContextSwitchTo(outer);
	if (MemoryContextMemAllocated(memory, false) > (needs_scan ? SCANNING_BATCH_BYTES : BATCH_BYTES))
		apply_batch();
	return is_taken;
}

/* Before Postgres gets any other change, or the commit. */
void
apply_batch(void)
{
	HASH_SEQ_STATUS all;
	TableBatch *batch;

	if (!memory)
		return;
	hash_seq_init(&all, tables);
	while ((batch = hash_seq_search(&all)))
		if (batch->changes)
			apply_to_table(batch);
	MemoryContextDelete(memory);
	memory = NULL;
	needs_scan = false;
}
