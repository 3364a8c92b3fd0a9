/* New rows that the sidecar has made. Postgres counts them, and gets only the columns that its indexes need. */
#include "table/table.h"

#include "access/sysattr.h"
#include "catalog/index.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "storage/predicate.h"
#include "utils/memutils.h"

/* As pull_varattnos gives them, with the TID. NULL for all. */
Bitmapset *
columns_of_index(IndexInfo *info)
{
	Bitmapset  *used = bms_make_singleton(SelfItemPointerAttributeNumber - FirstLowInvalidHeapAttributeNumber);

	for (int i = 0; i < info->ii_NumIndexAttrs; i++)
		if (info->ii_IndexAttrNumbers[i])
			used = bms_add_member(used, info->ii_IndexAttrNumbers[i] - FirstLowInvalidHeapAttributeNumber);
	pull_varattnos((Node *) list_make2(info->ii_Expressions, info->ii_Predicate), 1, &used);
	return bms_is_member(-FirstLowInvalidHeapAttributeNumber, used) ? NULL : used;
}

static ResultRelInfo *
open_indexes(Relation table)
{
	ResultRelInfo *target = makeNode(ResultRelInfo);

	InitResultRelInfo(target, table, 0, NULL, 0);
	ExecOpenIndices(target, false);
	return target;
}

static List *
key_attnums(ResultRelInfo *target)
{
	List	   *attnums = NIL;
	ListCell   *cell;

	foreach(cell, stored_attnums(RelationGetDescr(target->ri_RelationDesc)))
		for (int i = 0; i < target->ri_NumIndices; i++)
		{
			Bitmapset  *used = columns_of_index(target->ri_IndexRelationInfo[i]);

			if (!used || bms_is_member(lfirst_int(cell) - FirstLowInvalidHeapAttributeNumber, used))
				attnums = list_append_unique_int(attnums, lfirst_int(cell));
		}
	return attnums;
}

/* An exclusion constraint reads rows back, which the sidecar cannot give while it writes them. */
bool
may_index_sidecar_rows(Relation table)
{
	ResultRelInfo *target = open_indexes(table);
	bool		may = true;

	for (int i = 0; i < target->ri_NumIndices; i++)
		may &= !target->ri_IndexRelationInfo[i]->ii_ExclusionOps;
	ExecCloseIndices(target);
	return may;
}

/* The JSON members with which the sidecar adds rows to the table's stream. */
char *
destination_of_rows(Relation table)
{
	StringInfoData members;
	ListCell   *cell;

	initStringInfo(&members);
	appendStringInfoString(&members, stream_destination(open_rows(table)));
	if (!writable_pending(table)->is_indexed)
		return members.data;

	ResultRelInfo *target = open_indexes(table);

	appendStringInfoString(&members, ",\"keys\":[0");
	foreach(cell, key_attnums(target))
		appendStringInfo(&members, ",%d", lfirst_int(cell));
	appendStringInfoChar(&members, ']');
	ExecCloseIndices(target);
	return members.data;
}

static void
index_rows(Relation table, Channel *channel, Span rows, int64 *done)
{
	EState	   *estate = CreateExecutorState();
	MemoryContext outer = MemoryContextSwitchTo(estate->es_query_cxt);
	ResultRelInfo *target = open_indexes(table);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(RelationGetDescr(table), &TTSOpsVirtual);
	BatchReader *reader = reader_create(RelationGetDescr(table), key_attnums(target));
	StringInfo	batch;

	slot->tts_tableOid = RelationGetRelid(table);
	for (*done = 0; *done < rows.count;)
	{
		if (channel_receive(channel, &batch) != FRAME_BATCH)
			elog(ERROR, "the pglake sidecar sent too few keys");
		for (reader_load(reader, batch); reader_next(reader, slot); ++*done)
		{
			CHECK_FOR_INTERRUPTS();
			ResetPerTupleExprContext(estate);
			MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
			tid_of_row(&slot->tts_tid, rows.first + *done);
#if PG_VERSION_NUM >= 160000
			ExecInsertIndexTuples(target, slot, estate, false, false, NULL, NIL, false);
#else
			ExecInsertIndexTuples(target, slot, estate, false, false, NULL, NIL);
#endif
			MemoryContextSwitchTo(estate->es_query_cxt);
		}
	}
	ExecDropSingleTupleTableSlot(slot);
	ExecCloseIndices(target);
	MemoryContextSwitchTo(outer);
	FreeExecutorState(estate);
}

/* The sidecar adds them to the stream once it is told that they are counted. `indexed` follows the work. */
void
accept_sidecar_rows(Relation table, Channel *channel, int64 count, CommandId command, int64 *indexed)
{
	Pending    *pending = pending_of(table);
	Span		rows = take_own_tids(table, count);

	stream_reserve(&pending->rows, channel, rows, command);
	CheckForSerializableConflictIn(table, NULL, InvalidBlockNumber);
	if (!pending->is_indexed)
		return;
	announce_rows(table, rows, command);
	index_rows(table, channel, rows, indexed);
}
