/* pglake.row_changes: new rows, tombstones and row locks. */
#include "rows/rows.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

/* Fewer rows of a chunk are entered one by one, since each look at the chunk reads all its groups. */
#define LEAST_GROUP 8

enum
{
	RELID, KEY, WRITTEN_AT, ROW_COUNT, FILE_NUMBER_COLUMN, HOLDER, KIND, SPANS, TUPLE, COLUMNS
};

static int64
group_key(int64 row)
{
	return -1 - row / CHUNK_ROWS;
}

/* The changes that may concern the rows from `first` to `last`. */
void
begin_changes(ChangeScan *scan, Oid relid, int64 first, int64 last, bool even_dead)
{
	scan->relid = relid;
	scan->first = first;
	scan->last = last;
	scan->even_dead = even_dead;
	scan->has_groups_left = first > 0;
	begin_entries(&scan->entries, ROW_CHANGES, relid, first > 0 ? first : group_key(last), last, even_dead);
}

/* Nothing freezes it. */
static TransactionId
xid_of_holder(uint64 holder)
{
	uint64		age = U64FromFullTransactionId(ReadNextFullTransactionId()) - holder;

	return age < PG_INT32_MAX ? (TransactionId) holder : FrozenTransactionId;
}

bool
next_change(ChangeScan *scan)
{
	Datum		values[COLUMNS];
	bool		nulls[COLUMNS];

	CHECK_FOR_INTERRUPTS();
	while (!next_entry(&scan->entries, values, nulls))
	{
		if (!scan->has_groups_left)
			return false;
		scan->has_groups_left = false;
		end_entries(&scan->entries);
		begin_entries(&scan->entries, ROW_CHANGES, scan->relid, group_key(scan->last), group_key(scan->first),
					  scan->even_dead);
	}

	HeapTupleHeader header = scan->entries.entry->t_data;
	ItemPointerData link = header->t_ctid;
	TransactionId writer = HeapTupleHeaderGetXmin(header);
	bytea	   *spans = DatumGetByteaPP(values[SPANS]);

	scan->kind = DatumGetChar(values[KIND]);
	scan->xid = DatumGetInt64(values[HOLDER]) ? xid_of_holder(DatumGetInt64(values[HOLDER])) : writer;
	scan->is_mine = TransactionIdIsCurrentTransactionId(scan->xid);
	scan->command = scan->is_mine && scan->xid == writer ? HeapTupleHeaderGetCmin(header) : InvalidCommandId;
	scan->token = ItemPointerGetOffsetNumberNoCheck(&link) == SpecTokenOffsetNumber ? ItemPointerGetBlockNumber(&link) : 0;
	scan->file_number = DatumGetObjectId(values[FILE_NUMBER_COLUMN]);
	scan->tuple = nulls[TUPLE] ? 0 : values[TUPLE];
	scan->span_count = Max(VARSIZE_ANY_EXHDR(spans) / sizeof(Span), 1);
	scan->spans[0] = span_of(DatumGetInt64(values[KEY]), 1);
	memcpy(scan->spans, VARDATA_ANY(spans), Min(VARSIZE_ANY_EXHDR(spans), sizeof(scan->spans)));
	return true;
}

void
end_changes(ChangeScan *scan)
{
	end_entries(&scan->entries);
}

/* NULL if the current change is not of this row. */
Span *
span_with(ChangeScan *scan, int64 row)
{
	for (Span *span = scan->spans; span < scan->spans + scan->span_count; span++)
		if (row >= span->first && row < span->first + span->count)
			return span;
	return NULL;
}

HeapTuple
buffered_tuple(ChangeScan *scan)
{
	bytea	   *bytes = DatumGetByteaPP(scan->tuple);
	uint32		length = VARSIZE_ANY_EXHDR(bytes);
	HeapTuple	tuple = palloc(HEAPTUPLESIZE + length);

	*tuple = (HeapTupleData) {.t_len = length, .t_data = (HeapTupleHeader) ((char *) tuple + HEAPTUPLESIZE)};
	memcpy(tuple->t_data, VARDATA_ANY(bytes), length);
	if (PointerGetDatum(bytes) != scan->tuple)
		pfree(bytes);
	return tuple;
}

typedef struct NewChange
{
	Oid			relid;
	int64		key;
	ChangeKind	kind;
	CommandId	command;
	int			row_count;
	const Span *spans;
	int			span_count;
	TransactionId holder;
	Oid			file_number;
	HeapTuple	tuple;
	uint32		token;
} NewChange;

static ItemPointerData
record(NewChange change)
{
	text	   *spans = cstring_to_text_with_len(change.spans ? (char *) change.spans : "", change.span_count * sizeof(Span));
	text	   *tuple = change.tuple ? cstring_to_text_with_len((char *) change.tuple->t_data, change.tuple->t_len) : NULL;
	bool		nulls[COLUMNS] = {[TUPLE] = !tuple};
	Datum		values[] = {
		[RELID] = ObjectIdGetDatum(change.relid),
		[KEY] = Int64GetDatum(change.key),
		[WRITTEN_AT] = TimestampTzGetDatum(GetCurrentTimestamp()),
		[ROW_COUNT] = Int32GetDatum(change.row_count),
		[FILE_NUMBER_COLUMN] = ObjectIdGetDatum(change.file_number),
		[HOLDER] = Int64GetDatum(TransactionIdIsValid(change.holder) ? full_xid(change.holder) : 0),
		[KIND] = CharGetDatum(change.kind),
		[SPANS] = PointerGetDatum(spans),
		[TUPLE] = PointerGetDatum(tuple)
	};
	ItemPointerData entry = insert_entry(ROW_CHANGES, values, nulls, change.command, change.token);

	pfree(spans);
	if (tuple)
		pfree(tuple);
	return entry;
}

/* Without a tuple, the row is in its transaction's stream. */
ItemPointerData
record_new_row(Relation table, int64 row, HeapTuple tuple, CommandId command, uint32 token)
{
	return record((NewChange) {RelationGetRelid(table), row, ROW_ADDED, command, 1,
				  .file_number = FILE_NUMBER(table), .tuple = tuple, .token = token});
}

static Span
part_of(Span span, int offset, int count)
{
	return (Span) {span.first + offset, span.successor < 0 ? span.successor : span.successor + offset, count, span.mode};
}

static void
record_spans(NewChange change, int64 key, const Span *spans, int count, bool lasts)
{
	change.key = key;
	change.spans = spans;
	change.span_count = count;
	/* An update counts once, by its new row. */
	for (int i = 0; i < count && change.kind == ROW_REMOVED; i++)
		change.row_count += spans[i].successor < 0 ? spans[i].count : 0;

	ItemPointerData entry = record(change);

	if (!lasts)
		delete_entry(ROW_CHANGES, &entry, true);
}

/* Of one chunk. */
static void
record_group(NewChange change, const Span *spans, int count, bool lasts)
{
	int			rows = 0;

	for (int i = 0; i < count; i++)
		rows += spans[i].count;
	if (rows >= LEAST_GROUP)
		record_spans(change, group_key(spans->first), spans, count, lasts);
	else
		for (const Span *span = spans; span < spans + count; span++)
			for (int i = 0; i < span->count; i++)
				record_spans(change, span->first + i, (Span[]) {part_of(*span, i, 1)}, 1, lasts);
}

/* One that does not last is deleted at once: no snapshot sees it, but a writer of its rows finds it. */
void
record_changes(Oid relid, ChangeKind kind, Spans *spans, CommandId command, bool lasts)
{
	NewChange	change = {.relid = relid, .kind = kind, .command = command};
	Span		group[MOST_SPANS];
	int			count = 0;

	sort_spans(spans);
	for (Span *span = spans->items; span < spans->items + spans->count; span++)
		for (int done = 0; done < span->count; done += group[count - 1].count)
		{
			int64		row = span->first + done;

			if (count == MOST_SPANS || (count && group_key(row) != group_key(group->first)))
			{
				record_group(change, group, count, lasts);
				count = 0;
			}
			group[count++] = part_of(*span, done, Min(span->count - done, CHUNK_ROWS - row % CHUNK_ROWS));
		}
	record_group(change, group, count, lasts);
}

/* By committed transactions, as far as some snapshot may not see that yet or they are not published. */
void
add_removed_rows(Oid relid, HTAB *set)
{
	ChangeScan	scan;

	begin_changes(&scan, relid, 0, LAST_TID, false);
	while (next_change(&scan))
		if (scan.kind == ROW_REMOVED && has_committed(scan.xid))
			add_to_set(set, scan.spans, scan.span_count);
	end_changes(&scan);
}

/* Whether some snapshot may see rows that the latest does not. */
bool
has_recent_removals(Oid relid)
{
	ChangeScan	scan;
	bool		found = false;

	begin_changes(&scan, relid, 0, LAST_TID, false);
	while (!found && next_change(&scan))
		found = scan.kind == ROW_REMOVED && !GlobalVisTestIsRemovableXid(scan.entries.unvacuumed.vistest, scan.xid);
	end_changes(&scan);
	return found;
}

/* It lasts, since its holder may outlive this transaction by any time. */
void
record_inherited_lock(Oid relid, int64 row, TransactionId holder, CommandId command)
{
	NewChange	change = {.relid = relid, .kind = ROW_LOCKED, .command = command, .holder = holder};

	record_spans(change, row, &(Span) {row, NO_SUCCESSOR, 1, LockTupleKeyShare}, 1, true);
}
