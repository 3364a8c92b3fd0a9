/*
 * Virtual slots that fetch their row's values when the first is needed. A uniqueness check needs none,
 * and must not ask the sidecar, since it has an index page locked.
 */
#include "method/method.h"

#include "access/sysattr.h"
#include "access/transam.h"
#include "utils/memutils.h"

typedef struct RowSlot
{
	VirtualTupleTableSlot base;
	bool		is_lazy;
	bool		was_locked;		/* by this transaction, before it updated the row: what `xmax <> 0` asks */
	TransactionId adder;
} RowSlot;

static TupleTableSlotOps row_slots;

static void
store_nulls(TupleTableSlot *slot)
{
	ItemPointerData tid = slot->tts_tid;

	ExecStoreAllNullTuple(slot);
	slot->tts_tid = tid;
}

/* Only its own transaction can read a streamed row. If that rolls back, the caller finds so too, and looks again. */
static void
load_row(TupleTableSlot *slot, Relation relation, int64 row, TransactionId adder)
{
	ItemPointerData tid = slot->tts_tid;

	if (TransactionIdIsValid(adder))
	{
		if (fetch_nearby_row(relation, row, slot))
			return;
		write_claims();
		XactLockTableWait(adder, relation, &tid, XLTW_InsertIndex);
	}
	if ((!TransactionIdIsValid(adder) || TransactionIdDidCommit(adder)) && fetch_row(relation, row, slot))
		return;

	bool		is_dead;

	if (row_is_visible(relation, row, SnapshotSelf, false, &is_dead) ||
		(ActiveSnapshotSet() && row_is_visible(relation, row, GetActiveSnapshot(), false, &is_dead)))
		ereport(ERROR, errcode(ERRCODE_INDEX_CORRUPTED),
				errmsg("an index of \"%s\" leads to a row that the table does not have", RelationGetRelationName(relation)),
				errhint("REINDEX the table."));
	store_nulls(slot);
}

static void
load(TupleTableSlot *slot)
{
	RowSlot    *own = (RowSlot *) slot;

	if (!own->is_lazy)
		return;

	Relation	relation = RelationIdGetRelation(slot->tts_tableOid);

	/* A sort copies the row in a context that has no pfree, and counts all that is left there. */
	MemoryContext scratch = AllocSetContextCreate(slot->tts_mcxt, "pglake row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(scratch);

	own->is_lazy = false;
	load_row(slot, relation, row_of_tid(&slot->tts_tid), own->adder);
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(scratch);
	RelationClose(relation);
}

void
store_lazily(TupleTableSlot *slot, Relation relation, int64 row, TransactionId adder)
{
	ExecClearTuple(slot);
	tid_of_row(&slot->tts_tid, row);
	slot->tts_tableOid = RelationGetRelid(relation);
	if (slot->tts_ops != &row_slots)
	{
		load_row(slot, relation, row, adder);
		return;
	}
	slot->tts_flags &= ~TTS_FLAG_EMPTY;
	((RowSlot *) slot)->is_lazy = true;
	((RowSlot *) slot)->adder = adder;
}

void
mark_as_locked(TupleTableSlot *slot)
{
	if (slot->tts_ops == &row_slots)
		((RowSlot *) slot)->was_locked = true;
}

static void
clear(TupleTableSlot *slot)
{
	((RowSlot *) slot)->is_lazy = ((RowSlot *) slot)->was_locked = false;
	TTSOpsVirtual.clear(slot);
}

static void
get_attributes(TupleTableSlot *slot, int count)
{
	load(slot);
}

static bool
is_own(TupleTableSlot *slot)
{
	return ItemPointerIsValid(&slot->tts_tid) && is_own_row(slot->tts_tableOid, row_of_tid(&slot->tts_tid));
}

/* Foreign keys and ON CONFLICT ask whether a row is the transaction's own. No more is known. */
static Datum
get_system_attribute(TupleTableSlot *slot, int attnum, bool *isnull)
{
	*isnull = false;
	if (attnum == MinTransactionIdAttributeNumber)
		return TransactionIdGetDatum(is_own(slot) ? GetTopTransactionId() : FrozenTransactionId);
	if (attnum == MaxTransactionIdAttributeNumber)
		return TransactionIdGetDatum(((RowSlot *) slot)->was_locked ? GetTopTransactionId() : InvalidTransactionId);
	return TTSOpsVirtual.getsysattr(slot, attnum, isnull);
}

static void
materialize(TupleTableSlot *slot)
{
	load(slot);
	TTSOpsVirtual.materialize(slot);
}

/* A subscription locks a row by the TID of a copy. */
static void
copy_slot(TupleTableSlot *to, TupleTableSlot *from)
{
	clear(to);
	TTSOpsVirtual.copyslot(to, from);
	to->tts_tid = from->tts_tid;
}

static HeapTuple
copy_heap_tuple(TupleTableSlot *slot)
{
	load(slot);

	HeapTuple	tuple = TTSOpsVirtual.copy_heap_tuple(slot);

	tuple->t_self = slot->tts_tid;
	tuple->t_tableOid = slot->tts_tableOid;
	return tuple;
}

static MinimalTuple
#if PG_VERSION_NUM >= 180000
copy_minimal_tuple(TupleTableSlot *slot, Size extra)
{
	load(slot);
	return TTSOpsVirtual.copy_minimal_tuple(slot, extra);
}
#else
copy_minimal_tuple(TupleTableSlot *slot)
{
	load(slot);
	return TTSOpsVirtual.copy_minimal_tuple(slot);
}
#endif

const TupleTableSlotOps *
slot_callbacks(Relation relation)
{
	if (likely(row_slots.clear))
		return &row_slots;
	row_slots = TTSOpsVirtual;
	row_slots.base_slot_size = sizeof(RowSlot);
	row_slots.clear = clear;
	row_slots.getsomeattrs = get_attributes;
	row_slots.getsysattr = get_system_attribute;
	row_slots.materialize = materialize;
	row_slots.copyslot = copy_slot;
	row_slots.copy_heap_tuple = copy_heap_tuple;
	row_slots.copy_minimal_tuple = copy_minimal_tuple;
#if PG_VERSION_NUM >= 170000
	row_slots.is_current_xact_tuple = is_own;
#endif
	return &row_slots;
}
