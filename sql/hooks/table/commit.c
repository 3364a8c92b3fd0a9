/* Publishes what a transaction has changed, unless that may stay in a buffer. */
#include "table/table.h"

#include "access/table.h"
#include "access/xlog.h"
#include "utils/guc.h"
#include "utils/resowner.h"

typedef struct TableCommit
{
	Relation	table;
	Pending    *pending;
	bool		takes_all;		/* of the buffer, and not only the transaction's own new rows */
	BufferView	view;
} TableCommit;

/* The rows that CREATE INDEX CONCURRENTLY has seen. The snapshot keeps the tombstones since then. */
typedef struct IndexedRows
{
	Oid			relid;
	HTAB	   *rows;
	Snapshot	snapshot;
} IndexedRows;

/* Not before, since that takes the pointer's lock, and the build has yet to sort. */
void
make_live_at_commit(Oid relid, HTAB *rows, Snapshot snapshot)
{
	open_work.indexed = MemoryContextAlloc(pending_memory(), sizeof(IndexedRows));
	*open_work.indexed = (IndexedRows) {relid, rows, RegisterSnapshotOnOwner(snapshot, TopTransactionResourceOwner)};
}

static void
make_indexed_rows_live(IndexedRows *indexed)
{
	HTAB	   *removed = new_row_set();

	lock_part(indexed->relid, POINTER_LOCK, ExclusiveLock);
	add_removed_rows(indexed->relid, removed);
	change_live_rows(indexed->relid, indexed->rows, removed);
	UnregisterSnapshotFromOwner(indexed->snapshot, TopTransactionResourceOwner);
}

static bool
is_attached(Traits *traits)
{
	return !traits->has_tids && !traits->is_on_branch;
}

static bool
may_stay_buffered(Pending *pending)
{
	Traits	   *traits = &pending->traits;

	/* Only the other catalog can tell whether it has had this commit id. */
	if (is_attached(traits) && *GetConfigOption("pglake.commit_id", false, false))
		return false;
	return traits->is_buffered && !pending->replaced && !pending->must_publish && !pending->rows.run_count &&
		pending->removed_rows <= (traits->has_tids ? traits->most_rows : 0) && open_work.buffered_bytes <= traits->most_bytes;
}

/* A tombstone may be of another transaction's buffered row, and a file's deletes have one writer at a time. */
static TableCommit *
begin_commit(Relation table, Pending *pending)
{
	TableCommit *commit = palloc(sizeof(TableCommit));

	*commit = (TableCommit) {table, pending, pending->must_publish || pending->removed_rows > 0};
	/* A flush gives an attached table's rows other TIDs. */
	if (commit->takes_all && is_attached(&pending->traits))
		lock_part(RelationGetRelid(table), WRITERS_LOCK, ExclusiveLock);
	if (commit->takes_all && !is_on_branch(RelationGetRelid(table)))
		lock_part(RelationGetRelid(table), REMOVAL_LOCK, ExclusiveLock);
	initStringInfo(&commit->view.entries);
	return commit;
}

/* The table and its Pending, as Python takes them. */
static List *
describe(TableCommit *commit, Snapshot latest)
{
	if (commit->takes_all || commit->pending->changed_in != InvalidSubTransactionId)
		view_buffer(&commit->view, commit->table, latest, !commit->takes_all);
	/* Another catalog is to list these TIDs, so a crash must not free them for other rows. */
	if (commit->takes_all && is_attached(&commit->pending->traits))
	{
		next_tid(commit->table);
		XLogFlush(XactLastRecEnd);
	}
	return list_make2(oid_text(RelationGetRelid(commit->table)),
					  pending_json(commit->pending, InvalidCommandId,
								   show_view(&commit->view, commit->table, latest)));
}

/* What the entries said of rows, the live rows say from now on. */
static void
end_commit(TableCommit *commit)
{
	Oid			relid = RelationGetRelid(commit->table);
	Pending    *pending = commit->pending;

	delete_viewed(&commit->view);
	if (!pending->is_indexed)
		return;

	HTAB	   *added = new_row_set();
	HTAB	   *removed = new_row_set();

	if (pending->replaced)
		forget_live_rows(relid, pending->own_tids.count ? pending->own_tids.items->first : MOST_TIDS);
	add_stream_rows(&pending->rows, added);
	add_to_set(added, commit->view.rows.items, commit->view.rows.count);
	add_to_set(removed, commit->view.removals.items, commit->view.removals.count);
	change_live_rows(relid, added, removed);
}

static void
publish(List *commits)
{
	List	   *arguments = NIL;
	ListCell   *cell;

	next_command();

	Snapshot	latest = RegisterSnapshot(GetLatestSnapshot());

	foreach(cell, commits)
		arguments = list_concat(arguments, describe(lfirst(cell), latest));
	python_write("commit", arguments);
	foreach(cell, commits)
	{
		end_commit(lfirst(cell));
		table_close(((TableCommit *) lfirst(cell))->table, NoLock);
	}
	UnregisterSnapshot(latest);
}

void
publish_pending(void)
{
	List	   *commits = NIL;
	ListCell   *cell;

	if (open_work.indexed)
		make_indexed_rows_live(open_work.indexed);
	open_work.indexed = NULL;
	if (!open_work.contents)
		return;
	foreach(cell, changed_tables())
	{
		Relation	table = RelationIdGetRelation(lfirst_oid(cell));
		Pending    *pending = writable_pending(table);

		if (may_stay_buffered(pending))
			table_close(table, NoLock);
		else
			commits = lappend(commits, begin_commit(table, pending));
	}
	if (commits)
		publish(commits);
	forget_pending();
	CommandCounterIncrement();
}

/* Whether there was anything to publish. A rollback undoes it, unless the transaction's stream has rows. */
bool
publish_early(Oid relid)
{
	Relation	table = RelationIdGetRelation(relid);
	Pending    *pending = writable_pending(table);

	if (!pending->traits.is_buffered || pending->replaced || !(has_changes(pending) || has_buffered_changes(relid, SnapshotSelf)))
	{
		table_close(table, NoLock);
		return false;
	}
	pending->must_publish = true;
	publish(list_make1(begin_commit(table, pending)));
	return true;
}

/* For a caller that has locked the table, and has no uncommitted changes of it. */
PG_FUNCTION_INFO_V1(publish_buffer);
Datum
publish_buffer(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(publish_early(PG_GETARG_OID(0)));
}
