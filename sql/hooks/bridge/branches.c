/* The branch that a session is on. pglake/backend/tables/branches.py says what follows for a table. */
#include "bridge/bridge.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "postmaster/bgworker.h"
#include "replication/logicalworker.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/plancache.h"

static char *chosen;
static bool is_ignored;

/* The last transaction that wrote while on a branch. Its changes stay there if the session leaves. */
static FullTransactionId branch_writer;

static bool
is_branch(const char *name)
{
	return name && *name && strcmp(name, "main") != 0;
}

static void
forget_plans(void)
{
	schema_generation++;
	ResetPlanCache();
}

static void
assign_branch(const char *name, void *unused)
{
	if (is_branch(name) || is_branch(chosen))
		forget_plans();
}

void
init_branches(void)
{
	DefineCustomStringVariable("pglake.branch", "The branch that the session reads and writes; empty is main.",
							   NULL, &chosen, "", PGC_USERSET, 0, NULL, assign_branch, NULL);
}

/* Background work is for main, whatever is set for its role or database. */
const char *
current_branch(void)
{
	if (is_ignored || !is_branch(chosen))
		return NULL;
	if (MyBgworkerEntry && (IsLogicalWorker() || strcmp(MyBgworkerEntry->bgw_library_name, "pglake") == 0))
		return NULL;
	return chosen;
}

PG_FUNCTION_INFO_V1(branch_in_use);
Datum
branch_in_use(PG_FUNCTION_ARGS)
{
	fcinfo->isnull = current_branch() == NULL;
	return fcinfo->isnull ? 0 : CStringGetTextDatum(current_branch());
}

bool
ignore_branch(bool ignored)
{
	bool		before = is_ignored;

	is_ignored = ignored;
	if (ignored != before && is_branch(chosen))
		forget_plans();
	return before;
}

bool
uses_branches(void)
{
	return current_branch() ||
		(FullTransactionIdIsValid(branch_writer) && FullTransactionIdEquals(branch_writer, GetTopFullTransactionIdIfAny()));
}

/* Whether a table is on the branch depends on the snapshot, and on the transaction's changes. */
void
forget_branched_tables(void)
{
	if (uses_branches())
		schema_generation++;
}

/* Before a statement writes any table. A read-only transaction is about to get Postgres's own error. */
void
check_branch_write(Oid relid, bool only_adds)
{
	if (!uses_branches() || XactReadOnly || !extension_is_ready() ||
		get_rel_namespace(relid) == get_namespace_oid("pglake", true))
		return;
	branch_writer = GetTopFullTransactionId();
	python_read("check_branch_write", list_make2(oid_text(relid), only_adds ? "adds" : ""), NULL);
	schema_generation++;
}
