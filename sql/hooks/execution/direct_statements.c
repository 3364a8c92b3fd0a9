/* INSERT, UPDATE, DELETE and CREATE TABLE AS whose rows need nothing of Postgres become direct writes. */
#include "execution/execution.h"

#include "access/xact.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"

/* How the receivers of CREATE TABLE AS and of REFRESH both begin. Postgres keeps them private. */
typedef struct TableReceiver
{
	DestReceiver methods;
	void	   *description;
	Relation	table;
} TableReceiver;

static Node *
use_first_entry(Node *node, void *unused)
{
	node = expression_tree_mutator(node, use_first_entry, NULL);
	if (node && IsA(node, Var))
		((Var *) node)->varno = 1;
	return node;
}

/* `computed` has the columns in `updated`, or else all. */
static List *
new_row(Relation table, List *computed, List *updated)
{
	List	   *row = NIL;

	for (int i = 0; i < table->rd_att->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(table->rd_att, i);
		int			place = updated ? -1 : i;
		ListCell   *cell;

		foreach(cell, updated)
			if (lfirst_int(cell) == column->attnum)
				place = foreach_current_index(cell);
		if (!column->attisdropped)
			row = lappend(row, place >= 0 ? ((TargetEntry *) list_nth(computed, place))->expr : (Expr *) column_of(column, 1));
	}
	return row;
}

/* New rows in the stream would be published at commit. */
static bool
is_for_buffer(Relation table, Plan *scan)
{
	Traits		traits = writable_pending(table)->traits;

	return traits.is_buffered && scan->plan_rows < traits.most_rows;
}

/* The mode of each row's lock would depend on its values, and a duplicate on the order of the rows. */
static bool
sets_key(Relation table, List *updated)
{
	Bitmapset  *keys = RelationGetIndexAttrBitmap(table, INDEX_ATTR_BITMAP_KEY);
	ListCell   *cell;

	foreach(cell, updated)
		if (has_attribute(keys, lfirst_int(cell)))
			return true;
	return false;
}

/* Whether the statement's rows have been written, so that `scan` must return none. */
bool
run_as_direct_write(PlanState *scan, QueryDesc *statement)
{
	ModifyTableState *change = statement->operation == CMD_SELECT ? NULL : (ModifyTableState *) statement->planstate;
	Relation	table = change ? change->resultRelInfo->ri_RelationDesc : ((TableReceiver *) statement->dest)->table;
	bool		adds = statement->operation != CMD_DELETE;
	bool		deletes = statement->operation == CMD_DELETE || statement->operation == CMD_UPDATE;

	if (!may_bypass_executor(table, adds) || (adds && deletes && is_for_buffer(table, scan->plan)))
		return false;

	DirectWrite work = {.table = table, .command = change ? scan->state->es_output_cid : GetCurrentCommandId(true),
	.adds = adds, .deletes = deletes};
	Query	   *query = copyObject((Query *) scan_field(scan->plan, SCAN_QUERY));
	List	   *updated = adds && deletes ? linitial(((ModifyTable *) change->ps.plan)->updateColnosLists) : NIL;
	List	   *columns = adds ? new_row(table, scan->plan->targetlist, updated) : NIL;

	if (sets_key(table, updated))
		return false;
	if (deletes)
		columns = lappend(columns, makeVar(1, SelfItemPointerAttributeNumber, TIDOID, -1, InvalidOid, 0));
	query->targetList = (List *) use_first_entry((Node *) target_list(columns), NULL);
	query->jointree->quals = use_first_entry((Node *) scan->plan->qual, NULL);
	describe_direct_query(&work, "write", scan, query);
	if (!try_direct_write(&work))
		return false;
	if (!change || change->canSetTag)
		scan->state->es_processed += adds ? work.row_count : work.delete_count;
	return true;
}

/* The plan node that gives the statement's finished rows, if nothing else is done with them. */
static PlanState *
source_of_rows(QueryDesc *statement)
{
	ModifyTable *change = (ModifyTable *) statement->planstate->plan;

	if (statement->plannedstmt->hasModifyingCTE || statement->plannedstmt->rowMarks)
		return NULL;
	if (statement->operation == CMD_SELECT)
		return statement->dest->mydest == DestIntoRel || statement->dest->mydest == DestTransientRel ?
			statement->planstate : NULL;
	/* Another extension may have put a node of its own on top. */
	if (!IsA(change, ModifyTable))
		return NULL;
	if (statement->operation == CMD_MERGE || list_length(change->resultRelations) != 1 || change->returningLists ||
		change->withCheckOptionLists || change->onConflictAction != ONCONFLICT_NONE ||
		((ModifyTableState *) statement->planstate)->rootResultRelInfo !=
		((ModifyTableState *) statement->planstate)->resultRelInfo)
		return NULL;
	return outerPlanState(statement->planstate);
}

/* The sidecar needs a subquery's value in advance. One in a new row is due only if there is a row. */
static bool
needs_subqueries_later(Plan *scan)
{
	return contain_subplans((Node *) list_make2(scan->targetlist, scan->qual)) ||
		executor_parameters((Node *) scan->targetlist) || has_lazy_subquery((Node *) scan->qual, NULL);
}

void
consider_direct_write(QueryDesc *statement)
{
	PlanState  *source = source_of_rows(statement);

	if (source && is_plain_scan(source) && is_enabled("pg_lake_table.enable_insert_select_pushdown") &&
		!needs_subqueries_later(source->plan))
		offer_direct_write(source, statement);
}
