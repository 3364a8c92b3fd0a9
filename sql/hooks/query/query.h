/*
 * Analysed queries and their shapes: what planning and execution share.
 * May use: bridge, arrow, rows, table.
 */
#ifndef PGLAKE_QUERY_H
#define PGLAKE_QUERY_H

#include "table/table.h"

/* Before Postgres 16, the privileges to check are in the range table itself. */
#if PG_VERSION_NUM < 160000
#define RTEPermissionInfo RangeTblEntry
#define rteperminfos rtable
#define p_rteperminfos p_rtable
#define p_perminfo p_rte
#define ExecCheckPermissions(entries, checks, raises) ExecCheckRTPerms(entries, raises)
#endif

/* The sidecar marks fragments and their inputs in `querySource`. pglake.translate has the same numbers. */
#define MARK_EQUIVALENT 99
#define MARK_FRAGMENT 100
#define MARK_FIRST_INPUT 101

/* A cursor option of our own, which passes through other hooks: the sidecar only scans for the query. */
#define CURSOR_OPT_NO_SPLIT (1 << 30)

/* trees.c */
extern List *all_queries(void *tree);
extern List *all_entries(void *tree, RTEKind kind);
extern List *functions_called(void *tree);
extern bool has_attribute(Bitmapset *attributes, AttrNumber attnum);
extern Var *column_of(Form_pg_attribute column, Index varno);
extern List *target_list(List *expressions);
extern Query *select_from(RangeTblEntry *entry, List *columns);
extern List *iceberg_tables_read(void *tree);
extern PlannedStmt *plan_in_postgres(Query *query, ParamListInfo parameters, bool split);

/* shapes.c */
extern char *shape_text(void *node);
extern bool is_integer_as_numeric(Node *node);
extern Query *lift_parameters(Query *query, List **parameters);
extern Query *restore_parameters(Query *query, List *parameters);
extern bool is_parameter(Node *expression);
extern List *executor_parameters(Node *expression);
extern bool has_lazy_subquery(Node *node, void *unused);

/* time_travel.c */
extern bool expand_time_travel(Query *query);
extern bool is_time_travel(RangeTblEntry *entry);

#endif
