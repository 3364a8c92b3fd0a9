/*
 * What happens while a statement runs: its locks, scans, fallbacks and direct writes.
 * May use: bridge, arrow, rows, table, query.
 */
#ifndef PGLAKE_EXECUTION_H
#define PGLAKE_EXECUTION_H

#include "query/query.h"

#include "executor/executor.h"
#include "nodes/extensible.h"

/* The members of a scan's `custom_private`. */
typedef enum ScanField
{
	SCAN_SHAPE,					/* the query for the sidecar, as a JSON string */
	SCAN_PARAMETERS,			/* the expressions taken out of it */
	SCAN_TABLES,				/* the Iceberg tables in it */
	SCAN_COLUMNS,				/* the attribute that each of its columns fills */
	SCAN_QUERY,					/* the same query as a node, with its parameters in place */
	SCAN_REASONS,				/* what kept parts of the statement in Postgres */
	SCAN_KEEPS_ROWS,			/* the executor may fetch a row again by its TID */
	SCAN_IS_SMALL				/* filtering all rows costs less than asking for some */
} ScanField;

#define scan_field(plan, field) list_nth(((CustomScan *) (plan))->custom_private, field)

/* scan.c */
extern const CustomScanMethods table_scan_methods;
extern const CustomScanMethods fragment_scan_methods;
extern bool is_lake_scan(PlanState *node);
extern bool is_plain_scan(PlanState *node);
extern bool prepare_for_parallel_mode(PlanState *node);
extern void offer_direct_write(PlanState *scan, QueryDesc *statement);

/* scan_runs.c */
extern void count_scans(Query *query);

/* direct_writes.c. The caller begins the request, and leaves it without its closing brace. */
typedef struct DirectWrite
{
	StringInfoData request;
	bool		is_copy;		/* which shows its progress */
	EState	   *estate;			/* these two if there is a query */
	Query	   *query;
	Relation	table;			/* these four if a table changes */
	CommandId	command;
	bool		adds;
	bool		deletes;
	uint64		row_count;
	uint64		delete_count;
} DirectWrite;

extern bool may_bypass_executor(Relation table, bool adds_rows);
extern void describe_direct_query(DirectWrite *work, const char *op, PlanState *scan, Query *query);
extern bool try_direct_write(DirectWrite *work);

/* direct_statements.c */
extern void consider_direct_write(QueryDesc *statement);
extern bool run_as_direct_write(PlanState *scan, QueryDesc *statement);

/* samples.c */
typedef struct Sample
{
	double		share;
	uint64		seed;
} Sample;

extern void start_sample(Sample *sample, List *arguments, ExprContext *context);
extern bool is_in_sample(Sample *sample, ItemPointer tid);

/* subqueries.c */
extern List *open_tables_of(Query *query, int flags);
extern QueryDesc *start_subquery(Query *query, EState *parent, Oid user, bool split);
extern TupleTableSlot *next_subquery_row(QueryDesc *subquery);
extern uint64 run_subquery(QueryDesc *subquery, void (*take) (TupleTableSlot *row, void *state), void *state, bool is_copy);
extern void end_subquery(QueryDesc *subquery);
extern uint64 send_rows(QueryDesc *subquery, BatchWriter *writer, Channel *channel, bool is_copy);
extern bool send_input(Channel *channel, Jsonb *request, Query *query, EState *parent, Oid user);

/* parameter_values.c */
extern bool needs_attempt(Expr *expression);
extern const char *parameter_value(Expr *expression, ExprContext *context);

/* attempts.c */
extern bool attempt(void (*work) (void *), void *argument);

/* statement_locks.c */
extern void lock_at_start(QueryDesc *query, int flags);

/* parallel.c */
extern bool is_defining_tables(void);
extern int	begin_parallel_run(QueryDesc *statement, uint64 count);
extern void end_parallel_run(int settings);

/* tickets.c. All that a process needs to draw rows from a scan that its leader has bound. */
typedef struct SharedScan
{
	char		ticket[64];
	int			scan;
	int			run;			/* a higher one starts the scan again */
} SharedScan;

extern char *name_shared_scan(SharedScan *shared, PlanState *scan);
extern Channel *draw_from(SharedScan *shared, Snapshot snapshot);

/* scrolling.c: keeps the rows of a scan under a cursor that may move backward. */
typedef struct Scroll Scroll;

extern Scroll *begin_scroll(ScanState *scan, TupleTableSlot *(*next_row) (ScanState *));
extern TupleTableSlot *scroll_row(Scroll *scroll);
extern void rewind_scroll(Scroll *scroll, bool forgets);
extern void end_scroll(Scroll *scroll);

/* bitmap_nodes.c */
extern void stop_prefetching(QueryDesc *statement);

#endif
