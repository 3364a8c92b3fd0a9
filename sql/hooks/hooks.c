/*
 * The C library registers hooks, calls Python and converts values; it knows nothing of Iceberg,
 * storage or DuckDB's SQL. Each folder's header says what the folder holds and may use.
 *
 * This file has every hook that the library takes, and the order of what it does in each. Other
 * extensions may come before or after it in a chain, and keep state from one hook to another. So
 * each statement is passed on to the next hook exactly once, and what the library plans or runs
 * for itself enters at the top of the chain.
 */
#include "copy/copy.h"
#include "ddl/ddl.h"
#include "planning/planning.h"
#include "sync/sync.h"

#include "miscadmin.h"
#include "optimizer/plancat.h"
#include "parser/analyze.h"
#include "storage/ipc.h"
#include "utils/builtins.h"
#include "utils/inval.h"

static shmem_request_hook_type next_memory_request;
static shmem_startup_hook_type next_memory_startup;
static post_parse_analyze_hook_type next_analysis;
static planner_hook_type next_planner;
static get_relation_info_hook_type next_relation_info;
static set_rel_pathlist_hook_type next_scan_paths;
static set_join_pathlist_hook_type next_join_paths;
static ExecutorStart_hook_type next_start;
static ExecutorRun_hook_type next_run;
static ExecutorFinish_hook_type next_finish;
static ExecutorEnd_hook_type next_end;
static ProcessUtility_hook_type next_utility;
static ProcessUtility_hook_type later_utility;
static object_access_hook_type next_access;
static emit_log_hook_type next_log;

static void
request_memory(void)
{
	if (next_memory_request)
		next_memory_request();
	request_schedule_memory();
}

static void
attach_memory(void)
{
	if (next_memory_startup)
		next_memory_startup();
	attach_schedule_memory();
}

static PlannedStmt *
plan_query(Query *query, const char *text, int options, ParamListInfo parameters)
{
	return plan_statement(next_planner, query, text, options, parameters);
}

static void
get_table_info(PlannerInfo *root, Oid relid, bool is_parent, RelOptInfo *rel)
{
	if (next_relation_info)
		next_relation_info(root, relid, is_parent, rel);
	hide_unfit_indexes(root, relid, rel);
}

static void
set_scan_paths(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *entry)
{
	if (next_scan_paths)
		next_scan_paths(root, rel, index, entry);
	replace_scan_paths(root, rel, entry);
}

static void
set_join_paths(PlannerInfo *root, RelOptInfo *join, RelOptInfo *outer, RelOptInfo *inner,
			   JoinType type, JoinPathExtraData *extra)
{
	if (next_join_paths)
		next_join_paths(root, join, outer, inner, type, extra);
	add_narrowed_join(root, join, outer, inner, type, extra);
	add_parallel_nested_loop(root, join, outer, inner, type, extra);
}

static void
start_executor(QueryDesc *statement, int flags)
{
	expire_plan_of_one_run(statement->plannedstmt);
	check_branch_targets(statement, flags);
	lock_at_start(statement, flags);
	note_statement_snapshot(statement->snapshot);
	next_start(statement, flags);
	stop_prefetching(statement);
	consider_direct_write(statement);
}

static void
#if PG_VERSION_NUM >= 180000
run_executor(QueryDesc *statement, ScanDirection direction, uint64 count)
#else
run_executor(QueryDesc *statement, ScanDirection direction, uint64 count, bool once)
#endif
{
	write_claims();

	int			settings = begin_parallel_run(statement, count);

#if PG_VERSION_NUM >= 180000
	next_run(statement, direction, count);
#else
	next_run(statement, direction, count, once);
#endif
	end_parallel_run(settings);
	write_claims();
}

static void
finish_executor(QueryDesc *statement)
{
	next_finish(statement);
	write_claims();
}

static void
end_executor(QueryDesc *statement)
{
	next_end(statement);
	become_first_callback();
}

static void
run_utility(UTILITY_PARAMETERS)
{
	Node	   *statement = plan->utilityStmt;
	bool		may_schedule_job = commits_prepared(statement);
	CopyStmt   *load = NULL;

	clear_databases_for(statement);
	if (IsA(statement, VacuumStmt))
		run_vacuum(next_utility, UTILITY_ARGUMENTS);
	else if (is_own_copy(statement))
		run_copy(next_utility, UTILITY_ARGUMENTS);
	else
	{
		List	   *twinned = before_twin_change(statement);

		/* The options of files must be gone before those of tables are looked at. */
		plan = define_from_files(plan, &load);
		run_ddl(next_utility, UTILITY_ARGUMENTS);
		after_twin_change(twinned);
	}
	if (load)
		load_new_table(load, plan, text);
	if (may_schedule_job)
		request_wake_up(MyDatabaseId, from_now(JOB_RETRY_MS));
	become_first_callback();
}

static void
process_utility(UTILITY_PARAMETERS)
{
	run_with_branch(run_utility, UTILITY_ARGUMENTS);
}

static void
process_utility_in_pg_upgrade(UTILITY_PARAMETERS)
{
	run_in_pg_upgrade(next_utility, UTILITY_ARGUMENTS);
}

static void
process_vacuum_first(UTILITY_PARAMETERS)
{
	if (IsA(plan->utilityStmt, VacuumStmt))
		run_vacuum(later_utility, UTILITY_ARGUMENTS);
	else
		later_utility(UTILITY_ARGUMENTS);
}

/*
 * An extension that was loaded later may run VACUUM itself and pass nothing on. TimescaleDB does,
 * and loads with a session's first statement, whatever shared_preload_libraries says. So the
 * session's first VACUUM puts a hook in front of such extensions.
 */
static void
after_analysis(ParseState *parser, Query *query, JumbleState *jumble)
{
	if (next_analysis)
		next_analysis(parser, query, jumble);
	if (query->utilityStmt && IsA(query->utilityStmt, VacuumStmt) &&
		ProcessUtility_hook != process_utility && !later_utility)
	{
		later_utility = ProcessUtility_hook;
		ProcessUtility_hook = process_vacuum_first;
	}
}

static void
access_object(ObjectAccessType access, Oid class, Oid object, int column, void *argument)
{
	if (next_access)
		next_access(access, class, object, column, argument);
	note_branch_access(access, class, object);
	note_table_access(access, class, object, column);
	note_database_access(access, class, object);
	note_parent_access(access, class, object);
}

static void
emit_log(ErrorData *error)
{
	if (next_log)
		next_log(error);
	note_worker_failure(error);
}

static void
on_transaction(XactEvent event, void *unused)
{
	batch_apply_stream();
	settle_wake_up(event);
	settle_open_work(event);
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
		forget_branched_tables();
}

static void
on_subtransaction(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *unused)
{
	if (event != SUBXACT_EVENT_ABORT_SUB)
		return;
	roll_back_pending(id);
	forget_branched_tables();
}

static void
on_relation_change(Datum unused, Oid relid)
{
	schema_generation++;
}

/* `standard` is what Postgres does when the hook is not taken, or NULL for nothing. */
#define INSTALL(hook, ours, next, standard) (next = hook ? hook : standard, hook = ours)

static void
install_hooks(void)
{
	INSTALL(ProcessUtility_hook, IsBinaryUpgrade ? process_utility_in_pg_upgrade : process_utility,
			next_utility, standard_ProcessUtility);
	if (IsBinaryUpgrade)
		return;
	INSTALL(shmem_request_hook, request_memory, next_memory_request, NULL);
	INSTALL(shmem_startup_hook, attach_memory, next_memory_startup, NULL);
	INSTALL(post_parse_analyze_hook, after_analysis, next_analysis, NULL);
	INSTALL(planner_hook, plan_query, next_planner, standard_planner);
	INSTALL(get_relation_info_hook, get_table_info, next_relation_info, NULL);
	INSTALL(set_rel_pathlist_hook, set_scan_paths, next_scan_paths, NULL);
	INSTALL(set_join_pathlist_hook, set_join_paths, next_join_paths, NULL);
	INSTALL(ExecutorStart_hook, start_executor, next_start, standard_ExecutorStart);
	INSTALL(ExecutorRun_hook, run_executor, next_run, standard_ExecutorRun);
	INSTALL(ExecutorFinish_hook, finish_executor, next_finish, standard_ExecutorFinish);
	INSTALL(ExecutorEnd_hook, end_executor, next_end, standard_ExecutorEnd);
	INSTALL(object_access_hook, access_object, next_access, NULL);
	INSTALL(emit_log_hook, emit_log, next_log, NULL);
	RegisterXactCallback(on_transaction, NULL);
	RegisterSubXactCallback(on_subtransaction, NULL);
	CacheRegisterRelcacheCallback(on_relation_change, 0);
}

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	if (!process_shared_preload_libraries_in_progress)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("pglake must be loaded when the server starts"),
				errhint("Add pglake to shared_preload_libraries and restart the server."));

	init_branches();
	init_settings();
	init_schema_labels();
	install_hooks();
	if (IsBinaryUpgrade)
	{
		init_pg_upgrade();
		return;
	}
	init_handover();
	init_planner();
	init_sidecar_worker();
	init_origin();
	init_launcher();
}

PG_FUNCTION_INFO_V1(library_version);
Datum
library_version(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(PGLAKE_VERSION));
}
