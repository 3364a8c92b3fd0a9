/*
 * Splits a query into fragments, and gives the planner its paths for them and for tables.
 * May use: bridge, arrow, rows, table, query, execution.
 */
#ifndef PGLAKE_PLANNING_H
#define PGLAKE_PLANNING_H

#include "execution/execution.h"

#include "nodes/pathnodes.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"

/* planner.c. The reasons are SCAN_REASONS for the statement that is being planned. */
extern List *planning_reasons;
extern bool is_planning_cursor;
extern void init_planner(void);
extern PlannedStmt *plan_statement(planner_hook_type next, Query *query, const char *text, int options,
								   ParamListInfo parameters);

/* small_tables.c */
typedef enum TableSizes
{
	NOT_SMALL,
	SMALL,
	SMALL_LATER					/* as the next run may find them, but this one splits */
} TableSizes;

extern TableSizes weigh_tables(Query *query, List *tables);
extern void keep_for_one_run(PlannedStmt *statement);
extern void expire_plan_of_one_run(PlannedStmt *statement);

/* fragments.c */
extern Query *split_query(Query *query, List *families, List *tables, List **reasons);
extern void guard_fragments(PlannedStmt *statement, List *originals);

/* inlining.c. `dependencies` collects what a plan that is made from the result depends on. */
extern Query *inline_table_functions(Query *query, PlannerGlobal *dependencies);
extern Query *inline_scalar_functions(Query *query, PlannerGlobal *dependencies);
extern void depend_on_inlined(PlannedStmt *statement, PlannerGlobal *dependencies);

/* scan_path.c */
extern uint64 planned_scans;
extern void replace_scan_paths(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *entry);
extern CustomPath *make_scan_path(PlannerInfo *root, RelOptInfo *rel, List *hints);
extern Query *fragment_in(RangeTblEntry *entry);
extern bool is_scan_path(Path *path);
extern double rows_from_sidecar(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *entry);
extern Cost cost_in_postgres(RelOptInfo *rel, double rows);

/* index_paths.c */
extern void hide_unfit_indexes(PlannerInfo *root, Oid relid, RelOptInfo *rel);
extern void add_lookup_paths(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *entry);
extern bool may_be_lookup(Query *query, List *tables);
extern bool is_quick_lookup(PlannedStmt *statement, uint64 scans_before);

/* parallel_paths.c */
extern bool may_plan_for_workers(Query *query, Query *split);
extern void add_parallel_paths(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *entry, CustomPath *scan);
extern void add_parallel_nested_loop(PlannerInfo *root, RelOptInfo *join, RelOptInfo *outer, RelOptInfo *inner,
									 JoinType type, JoinPathExtraData *extra);

/* replies.c */
extern Jsonb *remembered_reply(const char *op, const char *description, List *tables, char *(*more) (void));

/* partitions.c */
extern List *iceberg_families(Query *query);

/* join_keys.c */
extern void init_join_keys(void);
extern void add_narrowed_join(PlannerInfo *root, RelOptInfo *join, RelOptInfo *outer, RelOptInfo *inner,
							  JoinType type, JoinPathExtraData *extra);

#endif
