/* The transaction's unpublished work on each table. */
#include "table/table.h"

#include "utils/memutils.h"
#include "utils/syscache.h"

typedef struct Contents
{
	Oid			file_number;
	Oid			relid;			/* at first; a rewrite hands the contents to `rewrites` */
	Oid			rewrites;
	Pending    *pending;
} Contents;

OpenWork	open_work;

MemoryContext
pending_memory(void)
{
	if (!open_work.memory)
		open_work.memory = AllocSetContextCreate(TopTransactionContext, "pglake pending", ALLOCSET_DEFAULT_SIZES);
	return open_work.memory;
}

/* Its key is an OID or a block number, and it lasts as long as the transaction. */
HTAB *
pending_hash(const char *name, Size entry_size)
{
	HASHCTL		options = {.keysize = sizeof(uint32), .entrysize = entry_size, .hcxt = pending_memory()};

	return hash_create(name, 16, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static Contents *
find_contents(Oid file_number)
{
	if (open_work.last_used && open_work.last_used->file_number == file_number)
		return open_work.last_used;
	return open_work.contents ? open_work.last_used = hash_search(open_work.contents, &file_number, HASH_FIND, NULL) : NULL;
}

static Contents *
add_contents(Relation relation, Oid file_number, Pending *pending)
{
	MemoryContext outer = MemoryContextSwitchTo(pending_memory());

	if (!open_work.contents)
		open_work.contents = pending_hash("pglake contents", sizeof(Contents));
	if (!pending)
	{
		open_work.pending = lappend(open_work.pending, pending = palloc0(sizeof(Pending)));
		pending->own_tids.memory = pending->rows.tids.memory = pending_memory();
	}

	Contents   *contents = hash_search(open_work.contents, &file_number, HASH_ENTER, NULL);

	*contents = (Contents) {file_number, RelationGetRelid(relation), relation->rd_rel->relrewrite, pending};
	MemoryContextSwitchTo(outer);
	return contents;
}

Pending *
pending_of(Relation relation)
{
	Contents   *contents = find_contents(FILE_NUMBER(relation));

	return (contents ? contents : add_contents(relation, FILE_NUMBER(relation), NULL))->pending;
}

/* The table whose definition the relation's rows get. */
Oid
rewritten_table(Relation relation)
{
	return OidIsValid(relation->rd_rel->relrewrite) ? relation->rd_rel->relrewrite : RelationGetRelid(relation);
}

Pending *
writable_pending(Relation relation)
{
	Pending    *pending = pending_of(relation);
	uint64		generation = schema_generation;

	if (likely(pending->generation == generation))
		return pending;
	pending->traits = traits_of(rewritten_table(relation));
	pending->is_indexed = is_indexed(relation);
	pending->is_changing = OidIsValid(relation->rd_rel->relrewrite) || table_is_changing(RelationGetRelid(relation));
	if (pending->checker)
		writer_destroy(pending->checker);
	pending->checker = NULL;
	pending->generation = generation;
	return pending;
}

/* A file number's contents start empty, or as `inherited` stands. */
void
start_contents(Relation relation, Oid file_number, Pending *inherited)
{
	require_open_transaction();
	open_work.last_started = add_contents(relation, file_number, inherited);
	if (!inherited)
		open_work.last_started->pending->replaced = true;
}

/* The one that Postgres has just made to rewrite this table into, if it has yet to take its place. */
Oid
transient_table(Relation relation)
{
	Contents   *last = open_work.last_started;

	return last && last->rewrites == RelationGetRelid(relation) && last->file_number != FILE_NUMBER(relation) ?
		last->relid : InvalidOid;
}

void
note_transient_table(Oid transient, Oid relid)
{
	if (open_work.last_started && open_work.last_started->relid == transient)
		open_work.last_started->rewrites = relid;
}

void
close_large_streams(void)
{
	ListCell   *cell;

	if (likely(!streams_are_too_large()))
		return;
	foreach(cell, open_work.pending)
		stream_close(&((Pending *) lfirst(cell))->rows);
}

/* The stream of a table's new rows, ready for them as the table is now defined. */
Stream *
open_rows(Relation relation)
{
	Stream	   *stream = &pending_of(relation)->rows;

	if (likely(stream->writer && stream->generation == schema_generation))
		return stream;

	uint64		generation = schema_generation;
	List	   *reply = describe_writer(rewritten_table(relation));

	if (!stream->writer || strcmp(stream->definition, lsecond(reply)) != 0)
		stream_open(stream, RelationGetDescr(relation), linitial(reply), lsecond(reply));
	stream->generation = generation;
	return stream;
}

/* The transaction has recorded a new row or a removal. */
void
note_change(Pending *pending)
{
	require_open_transaction();
	if (pending->changed_in == InvalidSubTransactionId)
		pending->changed_in = GetCurrentSubTransactionId();
}

bool
has_changes(Pending *pending)
{
	return pending && (pending->replaced || pending->rows.run_count || pending->changed_in != InvalidSubTransactionId);
}

static int64
first_of(FreeTids tids)
{
	return tids.next < tids.end ? tids.next : LAST_TID;
}

TM_Result
claim_for_transaction(Claim *claim, TM_FailureData *failure)
{
	Pending    *pending = writable_pending(claim->table);

	claim->has_rivals = pending->traits.has_tids;
	claim->next_own_row = Min(first_of(pending->announced), first_of(pending->reserved));

	TM_Result	result = claim_row(claim, failure);

	if (result == TM_Ok && claim->removes)
	{
		note_change(pending);
		pending->removed_rows++;
	}
	return result;
}

/* An estimate. */
int64
pending_row_change(Relation relation)
{
	Contents   *contents = find_contents(FILE_NUMBER(relation));

	return contents ? contents->pending->rows.length + contents->pending->buffered_rows - contents->pending->removed_rows : 0;
}

/* Of the contents that a table has now; NULL if they are untouched, or the table is gone. */
Pending *
current_pending(Oid relid)
{
	HeapTuple	tuple = open_work.contents ? SearchSysCache1(RELOID, ObjectIdGetDatum(relid)) : NULL;

	if (!tuple)
		return NULL;

	Contents   *contents = find_contents(((Form_pg_class) GETSTRUCT(tuple))->relfilenode);

	ReleaseSysCache(tuple);
	return contents ? contents->pending : NULL;
}

/* The Iceberg tables that the transaction has changed, in the order of their OIDs. */
List *
changed_tables(void)
{
	HASH_SEQ_STATUS status;
	Contents   *contents;
	List	   *relids = NIL;
	List	   *changed = NIL;
	ListCell   *cell;

	if (!open_work.contents)
		return NIL;
	hash_seq_init(&status, open_work.contents);
	while ((contents = hash_seq_search(&status)))
		relids = lappend_oid(lappend_oid(relids, contents->relid), contents->rewrites);
	list_sort(relids, list_oid_cmp);
	list_deduplicate_oid(relids);
	foreach(cell, relids)
	{
		Pending    *pending = current_pending(lfirst_oid(cell));

		if (pending && (pending->must_publish || has_changes(pending)) && is_iceberg_oid(lfirst_oid(cell)))
			changed = lappend_oid(changed, lfirst_oid(cell));
	}
	return changed;
}

/* Another extension's callback may yet use the tables after our commit, and must find each row once. */
void
forget_pending(void)
{
	open_work.contents = NULL;
	open_work.pending = NIL;
	open_work.last_used = open_work.last_started = NULL;
}

/* Subtransactions are numbered as they start, so the work of this one and its children comes last. */
void
roll_back_pending(SubTransactionId subtransaction)
{
	ListCell   *cell;

	foreach(cell, open_work.pending)
	{
		Pending    *pending = lfirst(cell);
		Stream	   *stream = &pending->rows;

		while (stream->run_count && stream->runs[stream->run_count - 1].subtransaction >= subtransaction)
			stream->run_count--;
		if (pending->changed_in >= subtransaction)
			pending->changed_in = InvalidSubTransactionId;
		pending->shown = NULL;
	}
	open_work.last_started = NULL;
	forget_claims(subtransaction);
}
