/*
 * A table's buffer is its new rows and tombstones in pglake.row_changes. A reader shows the sidecar
 * those that its snapshot sees. The sidecar keeps rows by their TIDs, and so asks only for new ones.
 */
#include "table/table.h"

#include "access/htup_details.h"
#include "miscadmin.h"
#include "storage/predicate.h"
#include "storage/procarray.h"
#include "utils/memutils.h"

/* What the sidecar was last shown, which serves again for the same snapshot. */
typedef struct Shown
{
	char	   *view;
	int64		own_changes;	/* a function's queries share a snapshot while its caller's command goes on */
	CommandId	command;
	TransactionId xmax;
	Size		running_bytes;
	TransactionId running[FLEXIBLE_ARRAY_MEMBER];
} Shown;

static void
view_change(BufferView *view, Relation table, ChangeScan *scan)
{
	if (scan->tuple && scan->file_number != FILE_NUMBER(table))
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access due to a concurrent rewrite of \"%s\"", RelationGetRelationName(table)));
	if (scan->tuple)
		add_span(&view->rows, scan->spans[0]);
	for (int i = 0; scan->kind == ROW_REMOVED && i < scan->span_count; i++)
		add_span(&view->removals, scan->spans[i]);
	if (view->entries.data && (scan->kind != ROW_LOCKED || !TransactionIdIsInProgress(scan->xid)))
		appendBinaryStringInfoNT(&view->entries, (char *) &scan->entries.entry->t_self, sizeof(ItemPointerData));
}

/* A view with `entries` is for deleting them, and so no reading as SERIALIZABLE means it. */
void
view_buffer(BufferView *view, Relation table, Snapshot snapshot, bool only_own)
{
	ChangeScan	scan;

	only_own |= is_on_branch(RelationGetRelid(table));
	begin_changes(&scan, RelationGetRelid(table), 0, LAST_TID, false);
	while (next_change(&scan))
	{
		if (only_own && !scan.is_mine)
			continue;
		if (entry_is_visible(&scan.entries, snapshot))
			view_change(view, table, &scan);
		else if (!view->entries.data && !scan.is_mine && scan.kind != ROW_LOCKED && XidInMVCCSnapshot(scan.xid, snapshot))
			note_unseen_writer(table, scan.xid, snapshot);
	}
	end_changes(&scan);
	add_batched_removals(RelationGetRelid(table), snapshot->curcid, &view->removals);
}

void
delete_viewed(BufferView *view)
{
	for (int at = 0; at < view->entries.len; at += sizeof(ItemPointerData))
		delete_entry(ROW_CHANGES, (ItemPointer) (view->entries.data + at), false);
}

typedef void (*RowAction) (void *target, Datum *values, bool *nulls, int64 row);

/* In the order of their TIDs, which `rows` are in too. */
static void
for_each_row(Relation table, Spans *rows, Snapshot snapshot, RowAction act, void *target)
{
	TupleDesc	descriptor = RelationGetDescr(table);
	Datum	   *values = palloc(descriptor->natts * (sizeof(Datum) + sizeof(bool)));
	bool	   *nulls = (bool *) (values + descriptor->natts);
	Span	   *last = &rows->items[rows->count - 1];
	ChangeScan	scan;

	PushActiveSnapshot(snapshot);	/* for TOAST */
	begin_changes(&scan, RelationGetRelid(table), rows->items->first, last->first + last->count - 1, false);
	while (next_change(&scan))
		if (scan.tuple && sorted_spans_have(rows, scan.spans->first) && entry_is_visible(&scan.entries, snapshot))
		{
			HeapTuple	tuple = buffered_tuple(&scan);

			heap_deform_tuple(tuple, descriptor, values, nulls);
			act(target, values, nulls, scan.spans->first);
			pfree(tuple);
		}
	end_changes(&scan);
	PopActiveSnapshot();
	pfree(values);
}

typedef struct Sending
{
	BatchWriter *writer;
	Channel    *channel;
} Sending;

static void
send_row(void *target, Datum *values, bool *nulls, int64 row)
{
	Sending    *sending = target;

	if (writer_is_full(sending->writer))
	{
		writer_send(sending->writer, sending->channel);
		writer_clear(sending->writer);
	}
	writer_append(sending->writer, values, nulls);
}

static int64
rows_in(Spans *spans)
{
	int64		rows = 0;

	for (int i = 0; i < spans->count; i++)
		rows += spans->items[i].count;
	return rows;
}

/* The protocol's BufferView, or NULL if it is empty. */
char *
show_view(BufferView *view, Relation table, Snapshot snapshot)
{
	static uint64 views = 0;

	if (!view->rows.count && !view->removals.count)
		return NULL;

	char	   *id = psprintf("%s." UINT64_FORMAT, sidecar_transaction(), ++views);
	MemoryContext scratch = AllocSetContextCreate(CurTransactionContext, "pglake buffer", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(scratch);
	List	   *writer = view->rows.count ? describe_buffer_writer(RelationGetRelid(table)) : list_make2("", "null");
	Channel    *channel = channel_open(
		psprintf("{\"op\":\"show\",%s,\"transaction\":\"%s\",\"view\":\"%s\",\"contents\":\"%u-%u\",\"definition\":%s}",
				 request_context(false), sidecar_transaction(), id, MyDatabaseId, FILE_NUMBER(table), (char *) lsecond(writer)),
		snapshot);
	StringInfo	lacking;

	channel_send(channel, FRAME_BATCH, (char *) view->rows.items, view->rows.count * sizeof(Span));
	channel_send(channel, FRAME_BATCH, (char *) view->removals.items, view->removals.count * sizeof(Span));
	if (channel_receive(channel, &lacking) == FRAME_BATCH)
	{
		Sending		sending = {writer_create(RelationGetDescr(table), linitial(writer)), channel};
		Spans		wanted = {.items = (Span *) lacking->data, .count = lacking->len / sizeof(Span)};

		for_each_row(table, &wanted, snapshot, send_row, &sending);
		writer_send(sending.writer, channel);
		channel_send(channel, FRAME_BATCH, "", 0);
		channel_reply(channel);
	}
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(scratch);
	return psprintf("{\"id\":\"%s\",\"rows\":" INT64_FORMAT ",\"removals\":" INT64_FORMAT "}",
					id, rows_in(&view->rows), rows_in(&view->removals));
}

/*
 * A snapshot sees what committed below xmax and was not running. A subtransaction shares the fate
 * of its parent, but a standby does not tell them apart, and lists both as subtransactions.
 */
static Shown *
describe_snapshot(Snapshot snapshot, Pending *pending)
{
	Size		bytes = (snapshot->takenDuringRecovery ? snapshot->subxcnt : snapshot->xcnt) * sizeof(TransactionId);
	Shown	   *shown = palloc(sizeof(Shown) + bytes);

	*shown = (Shown) {NULL, pending ? pending->buffered_rows + pending->removed_rows : 0, snapshot->curcid, snapshot->xmax, bytes};
	if (bytes > 0)
		memcpy(shown->running, snapshot->takenDuringRecovery ? snapshot->subxip : snapshot->xip, bytes);
	return shown;
}

static bool
is_same_snapshot(Shown *one, Shown *other)
{
	return one->own_changes == other->own_changes && one->command == other->command && one->xmax == other->xmax &&
		one->running_bytes == other->running_bytes && memcmp(one->running, other->running, one->running_bytes) == 0;
}

static void
remember(Pending *pending, Shown *shown)
{
	Size		size = sizeof(Shown) + shown->running_bytes;
	Shown	   *kept = MemoryContextAlloc(pending_memory(), size + strlen(shown->view) + 1);

	memcpy(kept, shown, size);
	kept->view = strcpy((char *) kept + size, shown->view);
	if (pending->shown)
		pfree(pending->shown);
	pending->shown = kept;
}

/* As show_view, for a reader. */
char *
show_buffer(Oid relid, Snapshot snapshot)
{
	Pending    *pending = current_pending(relid);
	Shown	   *wanted = describe_snapshot(snapshot, pending);
	BufferView	view = {0};

	if (pending && pending->shown && is_same_snapshot(pending->shown, wanted))
		return pstrdup(pending->shown->view);

	Relation	table = RelationIdGetRelation(relid);

	if (is_iceberg(table))
	{
		PredicateLockRelation(table, snapshot);
		view_buffer(&view, table, snapshot, pending && pending->replaced);
	}
	if ((wanted->view = show_view(&view, table, snapshot)))
		remember(pending_of(table), wanted);
	RelationClose(table);
	return wanted->view;
}

bool
has_buffered_changes(Oid relid, Snapshot snapshot)
{
	ChangeScan	scan;
	bool		found = false;

	begin_changes(&scan, relid, 0, LAST_TID, false);
	while (!found && next_change(&scan))
		found = scan.kind != ROW_LOCKED && entry_is_visible(&scan.entries, snapshot);
	end_changes(&scan);
	return found;
}

static void
stream_taken_row(void *table, Datum *values, bool *nulls, int64 row)
{
	stream_append(open_rows(table), values, nulls, row, GetCurrentCommandId(true));
}

/* Makes the buffer's changes the transaction's own, with the rows in its stream. No other may be at work on the table. */
void
take_buffer(Oid relid)
{
	Relation	table = RelationIdGetRelation(relid);
	Snapshot	latest = RegisterSnapshot(GetLatestSnapshot());
	BufferView	view = {0};

	initStringInfo(&view.entries);
	view_buffer(&view, table, latest, false);
	if (view.rows.count || view.removals.count)
	{
		Pending    *pending = pending_of(table);
		HTAB	   *streamed = new_row_set();

		/* An older snapshot would see both the rows that were published since and their successors. */
		if (IsolationUsesXactSnapshot())
			python_read("require_latest", list_make1(oid_text(relid)), GetTransactionSnapshot());
		if (view.rows.count)
			for_each_row(table, &view.rows, latest, stream_taken_row, table);
		delete_viewed(&view);
		note_change(pending);
		record_changes(relid, ROW_REMOVED, &view.removals, GetCurrentCommandId(true), true);
		pending->must_publish = true;
		next_command();
		if (is_indexed(table))
		{
			add_stream_rows(&pending->rows, streamed);
			change_live_rows(relid, streamed, new_row_set());
		}
	}
	UnregisterSnapshot(latest);
	RelationClose(table);
}

/* The table is emptied, or goes. */
void
forget_rows(Oid relid)
{
	ChangeScan	scan;

	if (IsBinaryUpgrade)
		return;
	begin_changes(&scan, relid, 0, LAST_TID, false);
	while (next_change(&scan))
		if (entry_is_visible(&scan.entries, SnapshotSelf))
			delete_entry(ROW_CHANGES, &scan.entries.entry->t_self, false);
	end_changes(&scan);
	forget_live_rows(relid, MOST_TIDS);
}
