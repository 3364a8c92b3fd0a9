/*
 * Gives a new row its TID and its place. That is the buffer if the row may stay there after the commit,
 * or if it is one of a few that an index may lead to. Other rows go to the transaction's stream.
 */
#include "table/table.h"

#include "access/heapam.h"
#include "executor/executor.h"
#include "storage/predicate.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

/* TIDs are taken ahead in proportion to those used, so few are wasted. */
#define AHEAD(used) Min((used) / 4 + 1, 1 << 20)

/* So many consecutive ones are then reserved. */
int64
next_own_tids(Relation relation, int64 count)
{
	Pending    *pending = writable_pending(relation);

	if (unlikely(pending->reserved.end - pending->reserved.next < count))
	{
		int64		wanted = Max(count, AHEAD(pending->own_count));
		int64		first = reserve_tids(relation, wanted) + (pending->traits.has_tids ? 0 : MOST_TIDS);

		pending->reserved = (FreeTids) {first == pending->reserved.end ? pending->reserved.next : first, first + wanted};
		pending->own_count += wanted;
		add_span(&pending->own_tids, span_of(first, wanted));
	}
	return pending->reserved.next;
}

Span
take_own_tids(Relation relation, int64 count)
{
	Span		span = span_of(next_own_tids(relation, count), count);

	pending_of(relation)->reserved.next += count;
	return span;
}

bool
is_own_row(Oid relid, int64 row)
{
	Pending    *pending = current_pending(relid);

	return pending && sorted_spans_have(&pending->own_tids, row);
}

static void
record_span(Relation relation, ChangeKind kind, Span rows, CommandId command)
{
	note_change(pending_of(relation));
	record_changes(RelationGetRelid(relation), kind, &(Spans) {.items = &rows, .count = 1, .capacity = 1}, command, true);
}

/* One entry says for many streamed rows that they exist, before an index has any of them. */
void
announce_rows(Relation relation, Span rows, CommandId command)
{
	lock_part(RelationGetRelid(relation), WRITERS_LOCK, RowShareLock);
	record_span(relation, ROW_ADDED, rows, command);
}

static int64
take_announced_tid(Relation relation, Pending *pending)
{
	if (pending->announced.next == pending->announced.end)
	{
		Span		span = take_own_tids(relation, Min(AHEAD(pending->command_rows), CHUNK_ROWS));

		announce_rows(relation, span, pending->command);
		pending->announced = (FreeTids) {span.first, span.first + span.count};
	}
	return pending->announced.next++;
}

/* Two speculative rows then never wait for each other, so they need no entries with tokens. */
static bool
has_one_unique_index(Relation relation)
{
	List	   *indexes = RelationGetIndexList(relation);
	int			keys = 0;
	ListCell   *cell;

	foreach(cell, indexes)
	{
		HeapTuple	tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));
		Form_pg_index index = (Form_pg_index) GETSTRUCT(tuple);

		keys += index->indisexclusion ? 2 : index->indisunique;
		ReleaseSysCache(tuple);
	}
	list_free(indexes);
	return keys == 1;
}

static bool
goes_to_buffer(Pending *pending, Arrival arrival)
{
	Traits	   *traits = &pending->traits;

	if (pending->is_changing || pending->buffered_rows >= traits->most_rows || open_work.buffered_bytes > traits->most_bytes)
		return false;
	if (traits->is_buffered && !pending->replaced && !pending->rows.run_count)
		return true;
	return pending->is_indexed && arrival != IN_BULK && pending->command_rows <= traits->few_rows;
}

NewRow
name_new_row(Relation relation, CommandId command, Arrival arrival)
{
	Pending    *pending = writable_pending(relation);

	if (unlikely(pending->command != command || pending->subtransaction != GetCurrentSubTransactionId()))
	{
		if (pending->is_indexed)
			lock_part(RelationGetRelid(relation), WRITERS_LOCK, RowShareLock);
		/* So that the statement fails, as on heap. Later readers meet the row's entry, or the commit. */
		CheckForSerializableConflictIn(relation, NULL, InvalidBlockNumber);
		pending->command = command;
		pending->subtransaction = GetCurrentSubTransactionId();
		pending->command_rows = 0;
		pending->announced = (FreeTids) {0};
	}
	pending->command_rows++;

	bool		is_buffered = goes_to_buffer(pending, arrival);
	bool		is_announced = pending->is_indexed && !is_buffered && (arrival != SPECULATIVE || has_one_unique_index(relation));

	return (NewRow) {is_announced ? take_announced_tid(relation, pending) : take_own_tids(relation, 1).first,
	command, is_buffered, is_announced};
}

static void
read_back(Relation relation, BatchWriter *writer, TupleTableSlot *slot)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "pglake stored row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(scratch);
	TupleDesc	descriptor = RelationGetDescr(relation);
	TupleTableSlot *stored = MakeSingleTupleTableSlot(descriptor, &TTSOpsVirtual);
	BatchReader *reader = reader_create(descriptor, stored_attnums(descriptor));
	StringInfo	batch = makeStringInfo();

	writer_copy(writer, batch);
	reader_load(reader, batch);
	reader_next(reader, stored);
	ExecCopySlot(slot, stored);
	slot_getallattrs(slot);
	ExecDropSingleTupleTableSlot(stored);
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(scratch);
}

/* An index, or the check of a foreign key, must get the values that the file will have. */
static bool
needs_stored_values(Relation relation, Pending *pending)
{
	return pending->traits.is_lossy && (pending->is_indexed || RelationGetFKeyList(relation));
}

/* Refuses now what no file can hold. */
static void
check_values(Relation relation, Pending *pending, TupleTableSlot *slot)
{
	if (!pending->checker)
	{
		char	   *spec = checker_spec(rewritten_table(relation));
		MemoryContext outer = MemoryContextSwitchTo(pending_memory());

		pending->checker = writer_create(RelationGetDescr(relation), spec);
		MemoryContextSwitchTo(outer);
	}
	writer_clear(pending->checker);
	writer_append(pending->checker, slot->tts_values, slot->tts_isnull);
	if (needs_stored_values(relation, pending))
		read_back(relation, pending->checker, slot);
}

static bool
may_be_fetched(Relation relation, Pending *pending, NewRow *new)
{
	TriggerDesc *triggers = relation->trigdesc;

	return (triggers && (triggers->trig_insert_after_row || triggers->trig_update_after_row)) || new->token ||
		(pending->is_indexed && pending->command_rows <= pending->traits.few_rows);
}

static void
stream_row(Relation relation, Pending *pending, TupleTableSlot *slot, NewRow *new)
{
	close_large_streams();
	stream_append(open_rows(relation), slot->tts_values, slot->tts_isnull, new->row, new->command);
	if (may_be_fetched(relation, pending, new))
		keep_row(relation, slot);
}

void
store_new_row(Relation relation, TupleTableSlot *slot, NewRow *new)
{
	Pending    *pending = pending_of(relation);

	slot_getallattrs(slot);
	if (new->is_buffered || needs_stored_values(relation, pending))
		check_values(relation, pending, slot);
	tid_of_row(&slot->tts_tid, new->row);
	slot->tts_tableOid = RelationGetRelid(relation);
	if (!new->is_buffered && !new->token)
		stream_row(relation, pending, slot, new);
	if (!new->is_buffered && (!new->token || new->is_announced))
		return;

	HeapTuple	tuple = new->is_buffered ? self_contained_tuple(slot) : NULL;

	note_change(pending);
	new->entry = record_new_row(relation, new->row, tuple, new->command, new->token);
	CheckForSerializableConflictIn(relation, NULL, InvalidBlockNumber);
	if (!tuple)
		return;
	pending->buffered_rows++;
	open_work.buffered_bytes += tuple->t_len;
	heap_freetuple(tuple);
}

void
end_speculation(Relation relation, TupleTableSlot *slot, NewRow *new, bool succeeded)
{
	if (!new->is_announced)
	{
		Relation	store = open_store(ROW_CHANGES, RowExclusiveLock);

		(succeeded ? heap_finish_speculative : heap_abort_speculative) (store, &new->entry);
		table_close(store, NoLock);
	}
	else if (!succeeded)
		record_span(relation, ROW_REMOVED, (Span) {new->row, NO_SUCCESSOR, 1, NEVER_THERE}, new->command);
	if (succeeded && !new->is_buffered)
		stream_row(relation, pending_of(relation), slot, new);
}
