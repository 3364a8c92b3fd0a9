/* The access method's own scan, for COPY TO, ANALYZE, index builds, validation and rewrites. Queries have another. */
#include "table/table.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

typedef struct TableScan
{
	TableScanDescData base;
	MemoryContext memory;
	const char *narrowing;
	Channel    *channel;
	BatchReader *reader;
	List	   *attnums;
	Bitmapset  *wanted;			/* as pull_varattnos gives them; NULL for all */
	bool		is_lookup;
	bool		lacks_columns;
	int			last_stored;
	bool		finished;
} TableScan;

TableScanDesc
begin_table_scan(Relation relation, Snapshot snapshot, const char *narrowing)
{
	TableScan  *scan = palloc0(sizeof(TableScan));

	RelationIncrementReferenceCount(relation);
	scan->base.rs_rd = relation;
	scan->base.rs_snapshot = RegisterSnapshot(snapshot && IsMVCCSnapshot(snapshot) ? snapshot : GetLatestSnapshot());
	scan->memory = AllocSetContextCreate(CurrentMemoryContext, "pglake scan", ALLOCSET_DEFAULT_SIZES);
	scan->narrowing = narrowing;
	scan->finished = IsBinaryUpgrade || skip_rewrite(relation);
	return &scan->base;
}

/* Start again. */
void
narrow_table_scan(TableScanDesc base, const char *narrowing)
{
	TableScan  *scan = (TableScan *) base;

	MemoryContextReset(scan->memory);
	scan->narrowing = narrowing;
	scan->reader = NULL;
	scan->finished = false;
}

/* The others are null. */
void
limit_scan_columns(TableScanDesc scan, Bitmapset *attributes)
{
	((TableScan *) scan)->wanted = attributes;
}

void
end_table_scan(TableScanDesc scan)
{
	MemoryContextDelete(((TableScan *) scan)->memory);
	UnregisterSnapshot(scan->rs_snapshot);
	RelationDecrementReferenceCount(scan->rs_rd);
	pfree(scan);
}

/* While ALTER TABLE runs, the slot's columns and the stored ones may differ. */
static void
request_rows(TableScan *scan, TupleDesc descriptor)
{
	MemoryContext outer = MemoryContextSwitchTo(scan->memory);
	Oid			relid = RelationGetRelid(scan->base.rs_rd);
	char	   *tables = scan->is_lookup ? stored_reference(relid, scan->base.rs_snapshot) :
		table_references(list_make1_oid(relid), scan->base.rs_snapshot);
	StringInfoData request;
	ListCell   *cell;

	initStringInfo(&request);
	appendStringInfo(&request, "{\"op\":\"%s\",%s,\"table\":%.*s,\"attnums\":[-1", scan->is_lookup ? "row" : "rows",
					 request_context(false), (int) strlen(tables) - 2, tables + 1);
	scan->attnums = list_make1_int(-1);
	foreach(cell, python_read("stored_columns", list_make1(oid_text(relid)), scan->base.rs_snapshot))
	{
		int			attnum = atoi(lfirst(cell));

		scan->last_stored = Max(scan->last_stored, attnum);
		if (attnum > descriptor->natts || TupleDescAttr(descriptor, attnum - 1)->attisdropped ||
			(scan->wanted && !bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber, scan->wanted)))
			continue;
		scan->attnums = lappend_int(scan->attnums, attnum);
		appendStringInfo(&request, ",%d", attnum);
	}
	appendStringInfo(&request, "]%s%s}", *scan->narrowing ? "," : "", scan->narrowing);
	scan->lacks_columns = table_is_changing(relid);
	scan->channel = channel_open(request.data, scan->base.rs_snapshot);
	scan->reader = reader_create(descriptor, scan->attnums);
	if (!*scan->narrowing)
		pgstat_count_heap_scan(scan->base.rs_rd);
	MemoryContextSwitchTo(outer);
}

static void
fill_added_columns(TableScan *scan, TupleTableSlot *slot)
{
	TupleDesc	descriptor = slot->tts_tupleDescriptor;

	for (int i = descriptor->natts; i > scan->last_stored; i--)
		slot->tts_values[i - 1] = getmissingattr(descriptor, i, &slot->tts_isnull[i - 1]);
}

bool
next_table_row(TableScanDesc base, ScanDirection direction, TupleTableSlot *slot)
{
	TableScan  *scan = (TableScan *) base;
	StringInfo	batch;

	if (ScanDirectionIsBackward(direction))
		elog(ERROR, "an Iceberg table cannot be scanned backwards");
	if (!scan->reader && !scan->finished)
		request_rows(scan, slot->tts_tupleDescriptor);
	while (!scan->finished && !reader_next(scan->reader, slot))
	{
		CHECK_FOR_INTERRUPTS();
		scan->finished = channel_receive(scan->channel, &batch) != FRAME_BATCH;
		if (!scan->finished)
			reader_load(scan->reader, batch);
	}
	if (scan->finished)
	{
		ExecClearTuple(slot);
		return false;
	}
	if (scan->lacks_columns)
		fill_added_columns(scan, slot);
	if (!*scan->narrowing)
		pgstat_count_heap_getnext(base->rs_rd);
	slot->tts_tableOid = RelationGetRelid(base->rs_rd);
	return true;
}

/* The sidecar also writes the row's block, if it is worth that, and ends by naming the folder. */
bool
request_row(Relation relation, int64 row, Snapshot snapshot, TupleTableSlot *slot)
{
	TableScan  *scan = (TableScan *) begin_table_scan(relation, snapshot, "");
	MemoryContext outer = MemoryContextSwitchTo(scan->memory);

	scan->narrowing = psprintf("\"row\":" INT64_FORMAT ",\"blocks\":\"%s\"", row, block_prefix(relation));
	scan->is_lookup = true;

	bool		found = next_table_row(&scan->base, ForwardScanDirection, slot);

	if (found)
	{
		ExecMaterializeSlot(slot);
		set_block_folder(reply_string(parse_reply(channel_reply(scan->channel)), "folder"));
	}
	MemoryContextSwitchTo(outer);
	end_table_scan(&scan->base);
	return found;
}
