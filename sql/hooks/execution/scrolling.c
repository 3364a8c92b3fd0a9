/* The sidecar sends each row once, so a scan that may have to go backward keeps its rows. */
#include "execution/execution.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/tuplestore.h"

struct Scroll
{
	ScanState  *scan;
	TupleTableSlot *(*next_row) (ScanState *);
	Tuplestorestate *rows;
	TupleTableSlot *stored;		/* the scan's columns, and then the TID */
	bool		has_all;
};

Scroll *
begin_scroll(ScanState *scan, TupleTableSlot *(*next_row) (ScanState *))
{
	TupleDesc	columns = scan->ss_ScanTupleSlot->tts_tupleDescriptor;
	TupleDesc	with_tid = CreateTemplateTupleDesc(columns->natts + 1);
	Scroll	   *scroll = palloc(sizeof(Scroll));

	for (int attnum = 1; attnum <= columns->natts; attnum++)
		TupleDescCopyEntry(with_tid, attnum, columns, attnum);
	TupleDescInitEntry(with_tid, with_tid->natts, "tid", TIDOID, -1, 0);
	*scroll = (Scroll) {scan, next_row, tuplestore_begin_heap(true, false, work_mem),
	ExecInitExtraTupleSlot(scan->ps.state, with_tid, &TTSOpsMinimalTuple)};
	return scroll;
}

static void
copy_columns(TupleTableSlot *to, TupleTableSlot *from, int count)
{
	memcpy(to->tts_values, from->tts_values, count * sizeof(Datum));
	memcpy(to->tts_isnull, from->tts_isnull, count * sizeof(bool));
}

static TupleTableSlot *
read_further(Scroll *scroll)
{
	TupleTableSlot *row = scroll->next_row(scroll->scan);
	TupleTableSlot *stored = ExecClearTuple(scroll->stored);
	int			count = row->tts_tupleDescriptor->natts;

	if ((scroll->has_all = TupIsNull(row)))
		return row;
	copy_columns(stored, row, count);
	stored->tts_values[count] = PointerGetDatum(&row->tts_tid);
	stored->tts_isnull[count] = false;
	tuplestore_putvalues(scroll->rows, stored->tts_tupleDescriptor, stored->tts_values, stored->tts_isnull);
	return row;
}

TupleTableSlot *
scroll_row(Scroll *scroll)
{
	bool		is_forward = !ScanDirectionIsBackward(scroll->scan->ps.state->es_direction);
	TupleTableSlot *row = ExecClearTuple(scroll->scan->ss_ScanTupleSlot);
	int			count = row->tts_tupleDescriptor->natts;

	/* The store is past its last row while the scan is on it. */
	if (!is_forward && !scroll->has_all && tuplestore_ateof(scroll->rows) && !tuplestore_advance(scroll->rows, false))
		return row;
	if ((is_forward && tuplestore_ateof(scroll->rows)) || !tuplestore_gettupleslot(scroll->rows, is_forward, false, scroll->stored))
		return is_forward && !scroll->has_all ? read_further(scroll) : row;
	slot_getallattrs(scroll->stored);
	copy_columns(row, scroll->stored, count);
	row->tts_tid = *(ItemPointer) DatumGetPointer(scroll->stored->tts_values[count]);
	return ExecStoreVirtualTuple(row);
}

void
rewind_scroll(Scroll *scroll, bool forgets)
{
	ExecClearTuple(scroll->stored);
	(forgets ? tuplestore_clear : tuplestore_rescan) (scroll->rows);
	scroll->has_all &= !forgets;
}

void
end_scroll(Scroll *scroll)
{
	ExecClearTuple(scroll->stored);
	tuplestore_end(scroll->rows);
}
