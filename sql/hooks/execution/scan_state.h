/* What the files of the scan node share. */
#ifndef PGLAKE_SCAN_STATE_H
#define PGLAKE_SCAN_STATE_H

#include "execution/execution.h"

typedef struct LakeScan
{
	CustomScanState base;
	Oid			user;
	Snapshot	snapshot;
	BatchReader *reader;
	bool		started;		/* since the last rescan */
	bool		has_batch;
	bool		reads_files;
	bool		repeats;		/* has been rescanned, or expects to be */
	const char **fixed_values;	/* of the parameters that cannot change */
	TupleTableSlot *stored_batch;
	Sample		sample;
	List	   *open_tables;
	QueryDesc  *direct_write;	/* a statement whose rows the sidecar may write by itself */
	bool		wrote;
	Scroll	   *scroll;

	/* A scan that is bound under a ticket is drawn from, by this process alone or by all of a Gather's. */
	SharedScan	shared;
	char	   *bound_values;	/* in the leader */
	bool		is_bound_early;
	bool		is_parallel;

	/* These last as long as the parameters' values stay the same. */
	MemoryContext run_context;
	char	   *values;
	Channel    *channel;
	bool		received;
	Tuplestorestate *batches;	/* all that were received, if `repeats` */
	bool		declined;
	QueryDesc  *fallback;
	char	   *decline_reason;
} LakeScan;

#define field(scan, name) scan_field((scan)->base.ss.ps.plan, name)

/* NULL if the scan is of a table. */
static inline Query *
fragment_of(LakeScan *scan)
{
	return ((RangeTblEntry *) linitial(((Query *) field(scan, SCAN_QUERY))->rtable))->subquery;
}

/* scan_runs.c */
extern char *parameter_values(LakeScan *scan, bool from_other_nodes);
extern char *scan_request(LakeScan *scan, const char *op, const char *values, const char *members);
extern void bind_scan(LakeScan *scan, bool from_other_nodes);
extern void start_run(LakeScan *scan);
extern void join_run(LakeScan *scan);
extern void end_run(LakeScan *scan);
extern bool load_batch(LakeScan *scan);
extern TupleTableSlot *next_fallback_row(LakeScan *scan, TupleTableSlot *slot);

/* scan_explain.c */
extern void explain_scan(CustomScanState *node, List *ancestors, struct ExplainState *es);

#endif
