/*
 * The scan of an Iceberg table or a placeholder. The sidecar is offered the scan's
 * filters and applies those that it can; Postgres applies them all again.
 */
#include "planning/planning.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/prep.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "utils/fmgroids.h"

/* Postgres filters about this many rows in the time of one request. */
#define ROWS_PER_REQUEST 20000
/* Well within what Python can recurse into. */
#define DEEPEST_FILTER 60

uint64		planned_scans = 0;

/* NULL unless it is a placeholder. */
Query *
fragment_in(RangeTblEntry *entry)
{
	return entry->rtekind == RTE_NAMEDTUPLESTORE ? entry->subquery : NULL;
}

static bool
needs_kept_rows(PlannerInfo *root, RelOptInfo *rel, Relation table)
{
	PlanRowMark *mark = get_plan_rowmark(root->rowMarks, rel->relid);
	bool		only_deletes = root->parse->commandType == CMD_DELETE &&
		root->parse->returningList == NIL && table->trigdesc == NULL && !table->rd_rel->relispartition &&
		rel->reloptkind == RELOPT_BASEREL;

	if (bms_is_member(rel->relid, root->all_result_relids))
		return !only_deletes;
	return mark != NULL && RowMarkRequiresRowShareLock(mark->markType);
}

/* A Var for each column of a table, or of a placeholder if `table` is NULL. */
static List *
all_columns(RangeTblEntry *entry, Relation table, Index varno)
{
	List	   *columns = NIL;

	for (int i = 0; i < list_length(entry->coltypes); i++)
		columns = lappend(columns, makeVar(varno, i + 1, list_nth_oid(entry->coltypes, i),
										   list_nth_int(entry->coltypmods, i),
										   list_nth_oid(entry->colcollations, i), 0));
	for (int i = 0; table && i < table->rd_att->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(table->rd_att, i);

#if PG_VERSION_NUM >= 180000
		if (column->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL)
			continue;
#endif
		if (!column->attisdropped)
			columns = lappend(columns, column_of(column, varno));
	}
	return columns;
}

static bool
is_too_deep(Node *node, void *depth)
{
	return (intptr_t) depth > DEEPEST_FILTER ||
		expression_tree_walker(node, is_too_deep, (void *) ((intptr_t) depth + 1));
}

static bool
is_absent_or_constant(Node *node)
{
	return node == NULL || IsA(node, Const);
}

/* Whether the first `limit_tuples` rows that pass the filters are all that the query needs. */
static bool
is_limited(PlannerInfo *root)
{
	Query	   *query = root->parse;

	return root->limit_tuples > 0 && root->limit_tuples < PG_INT32_MAX && query->sortClause == NIL &&
		query->rowMarks == NIL && bms_membership(root->all_baserels) == BMS_SINGLETON &&
		list_length(root->join_info_list) == 0 &&
		is_absent_or_constant(query->limitCount) && is_absent_or_constant(query->limitOffset);
}

/*
 * The expression without the wrappers that the planner puts around a merged subquery's columns. It removes
 * them only from the parts of a plan that it knows, and a parallel worker may be unable to read one.
 */
static Node *
unwrapped(Node *node, void *context)
{
	if (node && IsA(node, PlaceHolderVar))
		return unwrapped((Node *) ((PlaceHolderVar *) node)->phexpr, context);
	return expression_tree_mutator(node, unwrapped, context);
}

/* SELECT columns FROM entry WHERE filters, the last as a list. */
static Query *
scan_query(RangeTblEntry *entry, List *columns, List *filters, Index varno)
{
	RangeTblEntry *source = makeNode(RangeTblEntry);
	Query	   *query = select_from(source, columns);

	source->rtekind = fragment_in(entry) ? RTE_SUBQUERY : RTE_RELATION;
	source->subquery = fragment_in(entry);
	source->relid = entry->relid;
	source->relkind = entry->relkind;
	source->eref = entry->eref;
	source->tablesample = is_time_travel(entry) ? entry->tablesample : NULL;
	query->jointree->quals = (Node *) copyObject(filters);
	ChangeVarNodes(query->jointree->quals, varno, 1, 0);
	return query;
}

static bool
may_offer(PlannerInfo *root, RelOptInfo *rel, Node *filter)
{
	return !contain_subplans(filter) && !is_too_deep(filter, 0) && !has_lazy_subquery(filter, NULL) &&
		!contain_volatile_functions(filter) && bms_is_subset(pull_varnos(root, filter), rel->relids) &&
		bms_is_subset(pull_varnos(root, unwrapped(filter, NULL)), rel->relids);
}

/* How many of a table's rows pass the filters that the sidecar applies. Only the sidecar knows which those are. */
double
rows_from_sidecar(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *entry)
{
	List	   *offered = NIL,
			   *applied = NIL,
			   *parameters = NIL;
	ListCell   *cell;

	foreach(cell, rel->baserestrictinfo)
		if (!((RestrictInfo *) lfirst(cell))->pseudoconstant &&
			may_offer(root, rel, (Node *) ((RestrictInfo *) lfirst(cell))->clause))
			offered = lappend(offered, lfirst(cell));
	if (offered == NIL || rel->tuples < ROWS_PER_REQUEST)
		return rel->tuples;

	List	   *filters = (List *) unwrapped((Node *) extract_actual_clauses(offered, false), NULL);
	Query	   *query = scan_query(entry, NIL, filters, rel->relid);
	char	   *shape = psprintf(",\"shape\":%s", shape_text(lift_parameters(query, &parameters)));

	foreach(cell, reply_strings(remembered_reply("filters", shape, list_make1_oid(entry->relid), NULL), "applied"))
		applied = lappend(applied, list_nth(offered, atoi(strVal(lfirst(cell)))));
	return Max(rel->rows, rel->tuples * clauselist_selectivity(root, applied, 0, JOIN_INNER, NULL));
}

/* Of converting and filtering rows that the sidecar has sent. */
Cost
cost_in_postgres(RelOptInfo *rel, double rows)
{
	return rows * (2 * cpu_tuple_cost + rel->baserestrictcost.per_tuple);
}

static Plan *
plan_scan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets, List *clauses,
		  List *children)
{
	RangeTblEntry *entry = planner_rt_fetch(rel->relid, root);
	Query	   *fragment = fragment_in(entry);
	Relation	table = fragment ? NULL : table_open(entry->relid, NoLock);
	bool		keeps_rows = table && needs_kept_rows(root, rel, table);
	bool		samples = entry->tablesample && !is_time_travel(entry);
	CustomScan *scan = makeNode(CustomScan);
	List	   *filters = list_copy(lsecond(path->custom_private));
	List	   *columns = NIL,
			   *attnums = NIL,
			   *parameters = NIL;
	Bitmapset  *used = NULL;
	bool		is_sorted = fragment && fragment->sortClause != NIL;
	bool		offers_all = !is_sorted;
	ListCell   *cell;

	/* A sorted fragment is taken as it is: a query around it might lose the order. */
	scan->scan.plan.targetlist = targets;
	scan->scan.plan.qual = extract_actual_clauses(clauses, false);
	foreach(cell, scan->scan.plan.qual)
	{
		Node	   *filter = lfirst(cell);

		if (is_sorted || !may_offer(root, rel, filter))
			offers_all = false;
		else
			filters = lappend(filters, unwrapped(filter, NULL));
	}

	pull_varattnos(linitial(path->custom_private), rel->relid, &used);
	pull_varattnos((Node *) scan->scan.plan.qual, rel->relid, &used);
	foreach(cell, all_columns(entry, table, 1))
		if (keeps_rows || is_sorted || has_attribute(used, 0) ||
			has_attribute(used, ((Var *) lfirst(cell))->varattno))
			columns = lappend(columns, lfirst(cell));
	if (keeps_rows || samples || (table && is_iceberg(table) && is_planning_cursor) ||
		has_attribute(used, SelfItemPointerAttributeNumber))
		columns = lappend(columns, makeVar(1, SelfItemPointerAttributeNumber, TIDOID, -1, InvalidOid, 0));
	foreach(cell, columns)
		attnums = lappend_int(attnums, ((Var *) lfirst(cell))->varattno);

	Query	   *query = scan_query(entry, columns, filters, rel->relid);

	if (offers_all && !samples && is_limited(root))
		query->limitCount = (Node *) makeConst(INT8OID, -1, InvalidOid, sizeof(int64),
											   Int64GetDatum(root->limit_tuples), false, FLOAT8PASSBYVAL);

	char	   *shape = shape_text(lift_parameters(query, &parameters));

	scan->custom_private =
		list_concat(list_make4(makeString(shape), parameters, iceberg_tables_read(query), attnums),
					list_make4(query, planning_reasons, makeBoolean(keeps_rows),
							   makeBoolean(fragment || rel->tuples < ROWS_PER_REQUEST)));
	scan->flags = path->flags;
	planned_scans++;
	if (samples)
		scan->custom_exprs = list_make2(linitial(entry->tablesample->args), entry->tablesample->repeatable);
	if (fragment)
		scan->custom_scan_tlist = target_list(all_columns(entry, NULL, rel->relid));
	else
	{
		scan->scan.scanrelid = rel->relid;
		table_close(table, NoLock);
	}
	scan->methods = fragment ? &fragment_scan_methods : &table_scan_methods;
	return (Plan *) scan;
}

static const CustomPathMethods scan_path_methods = {
	.CustomName = "Iceberg Scan",
	.PlanCustomPath = plan_scan,
};

bool
is_scan_path(Path *path)
{
	return IsA(path, CustomPath) && ((CustomPath *) path)->methods == &scan_path_methods;
}

/* `hints` are filters for the sidecar alone, which only rule out rows that are not needed. */
CustomPath *
make_scan_path(PlannerInfo *root, RelOptInfo *rel, List *hints)
{
	CustomPath *scan = makeNode(CustomPath);
	Path	   *path = &scan->path;

	path->pathtype = T_CustomScan;
	path->parent = rel;
	path->pathtarget = rel->reltarget;
	path->param_info = get_baserel_parampathinfo(root, rel, rel->lateral_relids);
	path->rows = path->param_info ? path->param_info->ppi_rows : rel->rows;
	path->startup_cost = ROWS_PER_REQUEST * cpu_operator_cost + rel->baserestrictcost.startup;
	path->total_cost = path->startup_cost + rel->tuples * cpu_operator_cost / 10 + cost_in_postgres(rel, path->rows);
	scan->flags = CUSTOMPATH_SUPPORT_PROJECTION | CUSTOMPATH_SUPPORT_BACKWARD_SCAN;
	scan->custom_private = list_make2(rel->reltarget->exprs, hints);
	scan->methods = &scan_path_methods;
	return scan;
}

static void
refuse_other_sampling(RangeTblEntry *entry)
{
	if (entry->tablesample && entry->tablesample->tsmhandler != F_BERNOULLI &&
		entry->tablesample->tsmhandler != F_SYSTEM)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("Iceberg tables do not support this sampling method"),
				errhint("Use BERNOULLI or SYSTEM."));
}

/* Such a path is for the cursor's row alone, or costs less than a request to the sidecar does. */
static bool
makes_scan_needless(Path *path, CustomPath *scan)
{
#if PG_VERSION_NUM >= 180000
	if (path->disabled_nodes && !IsA(path, TidPath))
		return false;
#endif
	return IsA(path, TidPath) || (!path->param_info && path->total_cost < scan->path.startup_cost);
}

static void
discourage(Path *path)
{
#if PG_VERSION_NUM >= 180000
	path->disabled_nodes = 1;
#else
	path->startup_cost += disable_cost;
	path->total_cost += disable_cost;
#endif
}

void
replace_scan_paths(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *entry)
{
	ListCell   *cell;

	if (!fragment_in(entry) &&
		(entry->rtekind != RTE_RELATION || entry->inh || !is_read_by_sidecar(entry->relid)))
		return;
	if (IS_DUMMY_REL(rel))
		return;
	refuse_other_sampling(entry);
	rel->pathlist = rel->partial_pathlist = NIL;
	if (!fragment_in(entry) && !entry->tablesample && has_altered_columns(entry->relid))
	{
		rel->consider_parallel = false;
		add_path(rel, create_seqscan_path(root, rel, rel->lateral_relids, 0));
		return;
	}

	CustomPath *scan = make_scan_path(root, rel, NIL);

	add_lookup_paths(root, rel, entry);
	foreach(cell, rel->pathlist)
		if (makes_scan_needless(lfirst(cell), scan))
			return;
	if (rel->pathlist && !enable_seqscan)
		discourage(&scan->path);
	add_parallel_paths(root, rel, entry, scan);
	add_path(rel, (Path *) scan);
}
