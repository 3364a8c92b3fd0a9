/* Keeps the buffer and the indexes true when rows come or go as whole files, which no executor sees. */
#include "method/method.h"

#include "access/table.h"
#include "utils/array.h"

/* The array has each span's first row and its count. */
static Spans
spans_of(ArrayType *array)
{
	int64	   *numbers = (int64 *) ARR_DATA_PTR(array);
	Spans		spans = {0};

	for (int i = 0; i < ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)); i += 2)
		add_span(&spans, (Span) {numbers[i], MOVED_AWAY, numbers[i + 1], LockTupleExclusive});
	return spans;
}

static HTAB *
set_of(Spans *spans)
{
	HTAB	   *set = new_row_set();

	add_to_set(set, spans->items, spans->count);
	return set;
}

/* The row may come back in another file, where its tombstone would not find it. */
static void
refuse_if_changed_in_buffer(Relation table, HTAB *removed, Snapshot latest)
{
	BufferView	view = {0};

	view_buffer(&view, table, latest, false);
	for (Span *span = view.removals.items; span < view.removals.items + view.removals.count; span++)
		for (int i = 0; i < span->count; i++)
			if (set_has(removed, span->first + i))
				ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("could not serialize access due to concurrent update"),
						errdetail("A row of \"%s\" that this would remove has a change that waits in the buffer.",
								  RelationGetRelationName(table)),
						errhint("Call lake_iceberg.flush() in a transaction of its own, and try again."));
}

/* The pointer has moved, and scans of the table give only the added rows. */
PG_FUNCTION_INFO_V1(note_file_rows);
Datum
note_file_rows(PG_FUNCTION_ARGS)
{
	Oid			relid = PG_GETARG_OID(0);
	Relation	table = table_open(relid, AccessShareLock);
	Spans		added = spans_of(PG_GETARG_ARRAYTYPE_P(1));
	Spans		removed = spans_of(PG_GETARG_ARRAYTYPE_P(2));
	HTAB	   *gone = set_of(&removed);
	Snapshot	latest = RegisterSnapshot(GetLatestSnapshot());

	refuse_if_changed_in_buffer(table, gone, latest);
	if (is_indexed(table))
	{
		record_changes(relid, ROW_REMOVED, &removed, GetCurrentCommandId(true), false);
		next_command();
		change_live_rows(relid, set_of(&added), gone);
		if (added.count)
			index_scanned_rows(table, latest);
	}
	UnregisterSnapshot(latest);
	table_close(table, NoLock);
	PG_RETURN_VOID();
}
