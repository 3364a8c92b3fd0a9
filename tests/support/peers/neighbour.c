/*
 * Another extension, which counts on its hooks being called as Postgres calls them. It does what
 * TimescaleDB and pgaudit do, but raises an error where they would crash.
 */
#include "postgres.h"

#include "commands/vacuum.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/paths.h"
#include "optimizer/plancat.h"
#include "optimizer/planner.h"
#include "parser/parsetree.h"
#include "tcop/utility.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

PG_MODULE_MAGIC;

#define MARK "has chunks"
#define COUNTED(depth, call) \
	depth++; PG_TRY(); { call; } PG_FINALLY(); { depth--; } PG_END_TRY()

static planner_hook_type next_planner;
static set_rel_pathlist_hook_type next_paths;
static ExecutorStart_hook_type next_start;
static ExecutorCheckPerms_hook_type next_check;
static ProcessUtility_hook_type next_utility;

static int	planning;
static int	starting;
static bool runs_vacuum;

/* Postgres is told that a table named "hyper" has no children, until add_chunks. */
static bool
mark_tables(Node *node, void *unused)
{
	if (node && IsA(node, Query))
		return query_tree_walker((Query *) node, mark_tables, NULL, QTW_EXAMINE_RTES_BEFORE);
	if (!node || !IsA(node, RangeTblEntry))
		return expression_tree_walker(node, mark_tables, NULL);

	RangeTblEntry *entry = (RangeTblEntry *) node;

	if (entry->rtekind == RTE_RELATION && entry->inh && strcmp(get_rel_name(entry->relid), "hyper") == 0)
	{
		entry->inh = false;
		entry->ctename = MARK;
	}
	return false;
}

static void
add_chunks(PlannerInfo *root, Oid relid, bool is_parent, RelOptInfo *rel)
{
	RangeTblEntry *entry = planner_rt_fetch(rel->relid, root);

	if (entry->ctename && strcmp(entry->ctename, MARK) == 0)
	{
		entry->inh = true;
		entry->ctename = NULL;
	}
}

static PlannedStmt *
plan(Query *query, const char *text, int options, ParamListInfo parameters)
{
	PlannedStmt *volatile statement = NULL;

	mark_tables((Node *) query, NULL);
	COUNTED(planning, statement = next_planner(query, text, options, parameters));
	return statement;
}

static void
set_paths(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *entry)
{
	if (!planning)
		elog(ERROR, "the neighbour's planner hook was skipped");
	if (next_paths)
		next_paths(root, rel, index, entry);
}

static void
start(QueryDesc *query, int flags)
{
	COUNTED(starting, next_start(query, flags));
}

#if PG_VERSION_NUM >= 160000
#define CHECK_PARAMETERS List *entries, List *checks, bool raises
#define CHECK_ARGUMENTS entries, checks, raises
#else
#define CHECK_PARAMETERS List *entries, bool raises
#define CHECK_ARGUMENTS entries, raises
#endif

static bool
check_privileges(CHECK_PARAMETERS)
{
	if (!starting)
		elog(ERROR, "the neighbour's utility or executor hook was skipped");
	return !next_check || next_check(CHECK_ARGUMENTS);
}

static void
process(PlannedStmt *statement, const char *text, bool read_only, ProcessUtilityContext context,
		ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *receiver, QueryCompletion *completion)
{
	CopyStmt   *copy = (CopyStmt *) statement->utilityStmt;

	/* As if it were going to send the rows to the chunks. */
	if (IsA(copy, CopyStmt) && copy->is_from && strcmp(copy->relation->relname, "hyper") == 0)
		elog(ERROR, "the neighbour takes this COPY");
	if (runs_vacuum && IsA(statement->utilityStmt, VacuumStmt))
	{
		ExecVacuum(make_parsestate(NULL), (VacuumStmt *) statement->utilityStmt, context == PROCESS_UTILITY_TOPLEVEL);
		return;
	}
	COUNTED(starting, next_utility(statement, text, read_only, context, parameters, environment, receiver, completion));
}

/* pglake has a function of this name too, and each library must get its own. */
PGDLLEXPORT const char *channel_open(void);

const char *
channel_open(void)
{
	return "neighbour.runs_vacuum";
}

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	DefineCustomBoolVariable(channel_open(), "Runs VACUUM, and does not pass it on.", NULL,
							 &runs_vacuum, false, PGC_USERSET, 0, NULL, NULL, NULL);
	next_planner = planner_hook ? planner_hook : standard_planner;
	planner_hook = plan;
	next_paths = set_rel_pathlist_hook;
	set_rel_pathlist_hook = set_paths;
	get_relation_info_hook = add_chunks;
	next_start = ExecutorStart_hook ? ExecutorStart_hook : standard_ExecutorStart;
	ExecutorStart_hook = start;
	next_check = ExecutorCheckPerms_hook;
	ExecutorCheckPerms_hook = check_privileges;
	next_utility = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = process;
}
