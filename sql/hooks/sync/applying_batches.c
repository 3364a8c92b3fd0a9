/* Applies a batch of one table's changes, with one command for its deletes and one for its inserts. */
#include "rows/rows.h"
#include "sync/batches.h"

#include "access/genam.h"
#include "access/stratnum.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "rewrite/rewriteHandler.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#if PG_VERSION_NUM >= 180000
#define begin_lookups(table, index, snapshot, keys) index_beginscan(table, index, snapshot, NULL, keys, 0)
#else
#define begin_lookups(table, index, snapshot, keys) index_beginscan(table, index, snapshot, keys, 0)
#endif

#define MANY_REMOVALS 256

typedef struct Input
{
	FmgrInfo	function;
	FmgrInfo	output;
	Oid			parameter;
	int32		modifier;
	int			place;			/* negative if the source does not send the column */
	ExprState  *unsent;			/* its default then, if it has one */
} Input;

static Input *
inputs_of(LogicalRepRelMapEntry *entry, EState *estate)
{
	TupleDesc	columns = RelationGetDescr(entry->localrel);
	Input	   *inputs = palloc0(columns->natts * sizeof(Input));
	Oid			function;
	bool		is_varlena;

	for (int i = 0; i < columns->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(columns, i);

		inputs[i].modifier = column->atttypmod;
		if ((inputs[i].place = entry->attrmap->attnums[i]) < 0)
		{
			if (!column->attisdropped && !column->attgenerated)
				inputs[i].unsent = ExecPrepareExpr((Expr *) build_column_default(entry->localrel, i + 1), estate);
			continue;
		}
		getTypeInputInfo(column->atttypid, &function, &inputs[i].parameter);
		fmgr_info(function, &inputs[i].function);
		getTypeOutputInfo(column->atttypid, &function, &is_varlena);
		fmgr_info(function, &inputs[i].output);
	}
	return inputs;
}

static Datum
value_in(LogicalRepTupleData *row, Input *input)
{
	return InputFunctionCall(&input->function, row->colvalues[input->place].data, input->parameter, input->modifier);
}

/* Its values last until the next row's. */
static TupleTableSlot *
store_row(TupleTableSlot *slot, LogicalRepTupleData *row, Input *inputs, EState *estate)
{
	CHECK_FOR_INTERRUPTS();
	ExecClearTuple(slot);
	ResetPerTupleExprContext(estate);
	MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
	for (int i = 0; i < slot->tts_tupleDescriptor->natts; i++)
	{
		slot->tts_isnull[i] = inputs[i].place < 0 || row->colstatus[inputs[i].place] == LOGICALREP_COLUMN_NULL;
		slot->tts_values[i] = slot->tts_isnull[i] ? 0 : value_in(row, &inputs[i]);
		if (inputs[i].unsent)
			slot->tts_values[i] = ExecEvalExpr(inputs[i].unsent, GetPerTupleExprContext(estate), &slot->tts_isnull[i]);
	}
	MemoryContextSwitchTo(estate->es_query_cxt);
	return ExecStoreVirtualTuple(slot);
}

/* As this server prints it, since the source may have other settings. Not every type has an equality. */
static void
print_row(StringInfo text, TupleTableSlot *slot, Input *inputs, EState *estate)
{
	slot_getallattrs(slot);
	resetStringInfo(text);
	MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
	for (int i = 0; i < slot->tts_nvalid; i++)
	{
		if (inputs[i].place >= 0 && !slot->tts_isnull[i])
		{
			appendStringInfoChar(text, '=');
			appendStringInfoString(text, OutputFunctionCall(&inputs[i].output, slot->tts_values[i]));
		}
		appendStringInfoChar(text, '\0');
	}
	MemoryContextSwitchTo(estate->es_query_cxt);
}

typedef struct WantedRow
{
	StringInfoData text;
	int64		count;
} WantedRow;

static void
want(HTAB *wanted, StringInfo text)
{
	bool		found;
	WantedRow  *row = hash_search(wanted, text, HASH_ENTER, &found);

	if (!found)
		*row = (WantedRow) {{memcpy(palloc(text->len), text->data, text->len), text->len}};
	row->count++;
}

/* Whether a row like this one is still to be deleted. It then counts as found. */
static bool
take_wanted(HTAB *wanted, StringInfo text)
{
	WantedRow  *row = hash_search(wanted, text, HASH_FIND, NULL);

	return row && row->count-- > 0;
}

/* A row that the batch both adds and removes is left out. One scan serves the rest. */
static void
delete_by_value(TableBatch *batch, Relation table, Input *inputs, EState *estate)
{
	HTAB	   *wanted = new_text_table(sizeof(WantedRow));
	TupleTableSlot *slot = table_slot_create(table, &estate->es_tupleTable);
	StringInfo	text = makeStringInfo();
	int64		left = batch->removals;

	for (int pass = 0; pass < 2; pass++)
		for (int i = 0; i < list_length(batch->changes); i++)
		{
			Change	   *change = list_nth(batch->changes, i);
			LogicalRepTupleData *row = pass == 0 ? &change->removed : &change->added;

			if (!row->colstatus)
				continue;
			print_row(text, store_row(slot, row, inputs, estate), inputs, estate);
			if (row == &change->removed)
				want(wanted, text);
			else if (take_wanted(wanted, text))
			{
				row->colstatus = NULL;
				left--;
			}
		}
	if (left == 0)
		return;

	TableScanDesc scan = table_beginscan(table, GetActiveSnapshot(), 0, NULL);

	while (left > 0 && table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		CHECK_FOR_INTERRUPTS();
		ResetPerTupleExprContext(estate);
		print_row(text, slot, inputs, estate);
		if (!take_wanted(wanted, text))
			continue;
		simple_table_tuple_delete(table, &slot->tts_tid, GetActiveSnapshot());
		left--;
	}
	table_endscan(scan);
}

/* With a dirty snapshot, as Postgres's worker has, the open batch of claims can tell that a row is live. */
static void
delete_by_key(TableBatch *batch, Relation table, Input *inputs, EState *estate)
{
	Relation	index = index_open(batch->index, NoLock);
	int			count = list_length(batch->key);
	SnapshotData dirty = {.snapshot_type = SNAPSHOT_DIRTY};
	IndexScanDesc scan = begin_lookups(table, index, &dirty, count);
	TupleTableSlot *slot = table_slot_create(table, &estate->es_tupleTable);
	ScanKeyData keys[INDEX_MAX_KEYS];
	ListCell   *cell;

	for (int i = 0; i < count; i++)
		ScanKeyEntryInitialize(&keys[i], 0, i + 1, BTEqualStrategyNumber, InvalidOid, index->rd_indcollation[i],
							   get_opcode(get_opfamily_member(index->rd_opfamily[i], index->rd_opcintype[i],
															  index->rd_opcintype[i], BTEqualStrategyNumber)), 0);
	foreach(cell, batch->changes)
	{
		LogicalRepTupleData *row = &((Change *) lfirst(cell))->removed;

		if (!row->colstatus)
			continue;
		CHECK_FOR_INTERRUPTS();
		ResetPerTupleExprContext(estate);
		MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
		for (int i = 0; i < count; i++)
			keys[i].sk_argument = value_in(row, &inputs[index->rd_index->indkey.values[i] - 1]);
		MemoryContextSwitchTo(estate->es_query_cxt);
		index_rescan(scan, keys, count, NULL, 0);
		if (index_getnext_slot(scan, ForwardScanDirection, slot))
			simple_table_tuple_delete(table, &slot->tts_tid, GetActiveSnapshot());
	}
	index_endscan(scan);
	index_close(index, NoLock);
}

static void
insert_rows(TableBatch *batch, Relation table, Input *inputs, EState *estate)
{
	ResultRelInfo *target = makeNode(ResultRelInfo);
	TupleTableSlot *slot = table_slot_create(table, &estate->es_tupleTable);
	ListCell   *cell;

	InitResultRelInfo(target, table, 0, NULL, 0);
	ExecOpenIndices(target, false);
	AfterTriggerBeginQuery();
	foreach(cell, batch->changes)
		if (((Change *) lfirst(cell))->added.colstatus)
			ExecSimpleRelationInsert(target, estate, store_row(slot, &((Change *) lfirst(cell))->added, inputs, estate));
	AfterTriggerEndQuery(estate);
	ExecCloseIndices(target);
}

/* In the form that pglake/backend/sync/failures.py looks for. */
static void
describe_failure(void *table)
{
	errcontext("applying changes to \"%s\", up to the transaction that finished at %X/%X",
			   ((TableBatch *) table)->name, LSN_FORMAT_ARGS(((TableBatch *) table)->lsn));
}

/* As the table's owner, whose code a check or an index may have. */
void
apply_to_table(TableBatch *batch)
{
	ErrorContextCallback context = {error_context_stack, describe_failure, batch};
	EState	   *estate = CreateExecutorState();
	MemoryContext outer = MemoryContextSwitchTo(estate->es_query_cxt);
	int			settings = NewGUCNestLevel();
	Oid			user;
	int			security;

	error_context_stack = &context;
	PushCopiedSnapshot(GetTransactionSnapshot());

	LogicalRepRelMapEntry *entry = logicalrep_rel_open(batch->id, RowExclusiveLock);
	Input	   *inputs = inputs_of(entry, estate);

	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(entry->localrel->rd_rel->relowner, security | SECURITY_RESTRICTED_OPERATION);
	if (batch->removals > MANY_REMOVALS)
		expect_many_claims(GetCurrentCommandId(true));
	if (batch->removals)
		(batch->by_key ? delete_by_key : delete_by_value) (batch, entry->localrel, inputs, estate);
	CommandCounterIncrement();
	insert_rows(batch, entry->localrel, inputs, estate);
	write_claims();
	CommandCounterIncrement();
	AtEOXact_GUC(false, settings);
	SetUserIdAndSecContext(user, security);
	ExecResetTupleTable(estate->es_tupleTable, false);
	logicalrep_rel_close(entry, NoLock);
	PopActiveSnapshot();
	error_context_stack = context.previous;
	MemoryContextSwitchTo(outer);
	FreeExecutorState(estate);
}
