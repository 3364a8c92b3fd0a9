/*
 * Reads and writes the heap tables of sql/objects/20_rows.sql without SQL. A scan uses no MVCC
 * snapshot, so it takes no predicate locks: SERIALIZABLE is told of the Iceberg table's rows instead.
 */
#include "rows/rows.h"

#include "access/heapam.h"
#include "access/transam.h"
#include "catalog/namespace.h"
#include "storage/bufmgr.h"
#include "storage/procarray.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

/* Each table starts with the columns of its index. */
static struct
{
	const char *name;
	const char *index_name;
	int			keys;
	uint64		generation;
	Oid			relid;
	Oid			index;
}			stores[] = {
	[ROW_CHANGES] = {"row_changes", "row_changes_key", 2},
	[LIVE_ROWS] = {"live_rows", "live_rows_key", 2},
	[POINTERS] = {"pointers", "pointers_pkey", 1}
};

bool
has_committed(TransactionId xid)
{
	return TransactionIdIsValid(xid) && !TransactionIdIsInProgress(xid) && TransactionIdDidCommit(xid);
}

Relation
open_store(Store store, LOCKMODE lock)
{
	if (stores[store].generation != schema_generation)
	{
		uint64		generation = schema_generation;
		Oid			schema = get_namespace_oid("pglake", false);

		stores[store].relid = get_relname_relid(stores[store].name, schema);
		stores[store].index = get_relname_relid(stores[store].index_name, schema);
		/* The extension is at another version. Any call of Python says so, and names the way out. */
		if (!OidIsValid(stores[store].relid))
			python_read("size", list_make1("0"), NULL);
		stores[store].generation = generation;
	}
	return table_open(stores[store].relid, lock);
}

void
begin_entries(EntryScan *scan, Store store, Oid relid, int64 low, int64 high, bool even_dead)
{
	ScanKeyData keys[3];

	scan->store = open_store(store, AccessShareLock);
	InitNonVacuumableSnapshot(scan->unvacuumed, GlobalVisTestFor(scan->store));
	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
	if (low == high)
		ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(low));
	else
	{
		ScanKeyInit(&keys[1], 2, BTGreaterEqualStrategyNumber, F_INT8GE, Int64GetDatum(low));
		ScanKeyInit(&keys[2], 2, BTLessEqualStrategyNumber, F_INT8LE, Int64GetDatum(high));
	}
	scan->scan = systable_beginscan(scan->store, stores[store].index, true, even_dead ? SnapshotAny : &scan->unvacuumed,
									stores[store].keys + (low != high), keys);
}

bool
next_entry(EntryScan *scan, Datum *values, bool *nulls)
{
	if (!(scan->entry = systable_getnext(scan->scan)))
		return false;
	heap_deform_tuple(scan->entry, RelationGetDescr(scan->store), values, nulls);
	return true;
}

bool
entry_is_visible(EntryScan *scan, Snapshot snapshot)
{
	return table_tuple_satisfies_snapshot(scan->store, scan->scan->slot, snapshot);
}

void
end_entries(EntryScan *scan)
{
	systable_endscan(scan->scan);
	table_close(scan->store, NoLock);
}

/* With a token, the insertion is speculative. Logical decoding must then meet it, as it will its end. */
ItemPointerData
insert_entry(Store store, Datum *values, bool *nulls, CommandId command, uint32 token)
{
	Relation	table = open_store(store, RowExclusiveLock);
	Relation	index = index_open(stores[store].index, RowExclusiveLock);
	HeapTuple	entry = heap_form_tuple(RelationGetDescr(table), values, nulls);
	bool		needs_snapshot = !ActiveSnapshotSet();	/* for TOAST */

	if (needs_snapshot)
		PushActiveSnapshot(GetTransactionSnapshot());
	if (token)
		HeapTupleHeaderSetSpeculativeToken(entry->t_data, token);
	heap_insert(table, entry, command, token ? HEAP_INSERT_SPECULATIVE : HEAP_INSERT_NO_LOGICAL, NULL);

	ItemPointerData place = entry->t_self;

	index_insert(index, values, nulls, &place, table, UNIQUE_CHECK_NO, false, NULL);
	if (needs_snapshot)
		PopActiveSnapshot();
	heap_freetuple(entry);
	index_close(index, NoLock);
	table_close(table, NoLock);
	return place;
}

/* Postgres lets no command delete what it has inserted itself, so a new entry is deleted as the next. */
void
delete_entry(Store store, ItemPointer entry, bool is_new)
{
	Relation	table = open_store(store, RowExclusiveLock);
	TM_FailureData failure;

	heap_delete(table, entry, GetCurrentCommandId(true) + is_new, InvalidSnapshot, true, &failure, false);
	table_close(table, NoLock);
}

/* Even if this one has written nothing. */
void
next_command(void)
{
	GetCurrentCommandId(true);
	CommandCounterIncrement();
}

TablePointer
read_pointer(Oid relid, Snapshot snapshot)
{
	enum
	{
		NEXT_ROW = 4, ROW_COUNT, SIZE, SNAPSHOTS, REMOVALS
	};
	TablePointer pointer = {0};
	EntryScan	scan;

	begin_entries(&scan, POINTERS, relid, 0, 0, false);
	while (!pointer.exists && (scan.entry = systable_getnext(scan.scan)))
		if (entry_is_visible(&scan, snapshot))
		{
			Datum	   *values = scan.scan->slot->tts_values;

			slot_getsomeattrs(scan.scan->slot, REMOVALS + 1);
			pointer = (TablePointer) {true, DatumGetInt64(values[NEXT_ROW]), DatumGetInt64(values[ROW_COUNT]),
			DatumGetInt64(values[SIZE]), DatumGetInt64(values[REMOVALS])};
		}
	end_entries(&scan);
	return pointer;
}
