/* Paths that fetch an Iceberg table's rows by their TIDs. They are for few rows: the sidecar is quicker at many. */
#include "planning/planning.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "catalog/pg_am.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "parser/parsetree.h"
#include "utils/syscache.h"

/* Checking that a row is visible, and making it from a block, takes as long as so many rows of a heap. */
#define ROWS_PER_FETCH 30
/* A plan that costs more may be quicker in the sidecar, and one with more tables takes long to make. */
#define MOST_LOOKUP_COST 2000
#define MOST_AGGREGATED_TABLES 4

void
hide_unfit_indexes(PlannerInfo *root, Oid relid, RelOptInfo *rel)
{
	ListCell   *cell;

	/* CREATE INDEX asks the planner for its number of workers, with a query that has no FROM. */
	if ((!rel->indexlist && root->parse->jointree) || !is_iceberg_oid(relid))
		return;
	if (!root->parse->jointree)
		rel->rel_parallel_workers = 0;

	/* An earlier snapshot or a branch need not even have unique keys. Files' own bounds do what BRIN would. */
	foreach(cell, rel->indexlist)
		if (is_time_travel(planner_rt_fetch(rel->relid, root)) || is_on_branch(relid) ||
			((IndexOptInfo *) lfirst(cell))->relam == BRIN_AM_OID)
			rel->indexlist = foreach_delete_current(rel->indexlist, cell);
}

/* The scan refuses those, and a plan must not decide whether a query works. */
static bool
reads_transaction_columns(RelOptInfo *rel)
{
	Bitmapset  *used = NULL;
	ListCell   *cell;

	pull_varattnos((Node *) rel->reltarget->exprs, rel->relid, &used);
	foreach(cell, rel->baserestrictinfo)
		pull_varattnos((Node *) ((RestrictInfo *) lfirst(cell))->clause, rel->relid, &used);
	for (int attnum = MaxCommandIdAttributeNumber; attnum <= MinTransactionIdAttributeNumber; attnum++)
		if (has_attribute(used, attnum))
			return true;
	return false;
}

static bool
is_on_cursor(RelOptInfo *rel)
{
	ListCell   *cell;

	foreach(cell, rel->baserestrictinfo)
		if (IsA(((RestrictInfo *) lfirst(cell))->clause, CurrentOfExpr))
			return true;
	return false;
}

static double
fetched_rows(RelOptInfo *rel, Path *path)
{
	Cost		unused;
	Selectivity share;

	cost_bitmap_tree_node(IsA(path, BitmapHeapPath) ? ((BitmapHeapPath *) path)->bitmapqual : path, &unused, &share);
	return clamp_row_est(share * rel->tuples);
}

/* Anew, since Postgres has dropped those that a scan of a heap would beat. */
void
add_lookup_paths(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *entry)
{
	ListCell   *cell;

	if (is_on_cursor(rel))
		create_tidscan_paths(root, rel);
	if (rel->pathlist || !rel->indexlist || entry->tablesample || reads_transaction_columns(rel) ||
		!traits_of(entry->relid).has_tids)
		return;
	create_index_paths(root, rel);

	List	   *paths = rel->pathlist;

	rel->pathlist = rel->partial_pathlist = NIL;
	foreach(cell, paths)
	{
		Path	   *path = lfirst(cell);

		path->total_cost += fetched_rows(rel, path) * ROWS_PER_FETCH * cpu_tuple_cost;
		path->parallel_safe = false;
		add_path(rel, path);
	}
}

static bool
has_index(Oid relid)
{
	HeapTuple	tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	bool		result = ((Form_pg_class) GETSTRUCT(tuple))->relhasindex;

	ReleaseSysCache(tuple);
	return result;
}

bool
may_be_lookup(Query *query, List *tables)
{
	ListCell   *cell;

	foreach(cell, tables)
		if (!has_index(lfirst_oid(cell)))
			return false;
	foreach(cell, list_length(tables) > MOST_AGGREGATED_TABLES ? all_queries(query) : NIL)
		if (((Query *) lfirst(cell))->hasAggs)
			return false;
	return true;
}

bool
is_quick_lookup(PlannedStmt *statement, uint64 scans_before)
{
	return planned_scans == scans_before && (statement->planTree->total_cost < MOST_LOOKUP_COST || !enable_seqscan);
}
