/*
 * What a session may do while it is on a branch. A table's branches share its columns, indexes and
 * statistics, which are main's.
 */
#include "ddl/ddl.h"

#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "utils/lsyscache.h"

static bool
has_on_conflict(PlannedStmt *statement)
{
	ListCell   *cell;

	foreach(cell, lappend(list_copy(statement->subplans), statement->planTree))
		if (lfirst(cell) && IsA(lfirst(cell), ModifyTable) && ((ModifyTable *) lfirst(cell))->onConflictAction != ONCONFLICT_NONE)
			return true;
	return false;
}

static void
refuse_on_conflict(Oid target)
{
	ListCell   *cell;

	foreach(cell, find_all_inheritors(target, NoLock, NULL))
		if (is_iceberg_oid(lfirst_oid(cell)) && is_on_branch(lfirst_oid(cell)))
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("ON CONFLICT is not supported on a branch"),
					errdetail("A table's indexes have only the rows of main."), errhint("Use MERGE."));
}

void
check_branch_targets(QueryDesc *query, int flags)
{
	PlannedStmt *statement = query->plannedstmt;
	ListCell   *cell;

	if (!statement->resultRelations || !uses_branches() || (flags & EXEC_FLAG_EXPLAIN_ONLY))
		return;

	ModifyTable *top = IsA(statement->planTree, ModifyTable) ? (ModifyTable *) statement->planTree : NULL;
	bool		only_adds = top && top->operation == CMD_INSERT && top->onConflictAction != ONCONFLICT_UPDATE &&
		!statement->hasModifyingCTE;

	foreach(cell, statement->rtable)
	{
		RangeTblEntry *entry = lfirst(cell);

		if (entry->rtekind != RTE_RELATION || entry->rellockmode != RowExclusiveLock)
			continue;
		check_branch_write(entry->relid, only_adds);
		if (has_on_conflict(statement))
			refuse_on_conflict(entry->relid);
	}
}

static void
refuse(const char *verb, Oid relid)
{
	if (current_branch() && is_iceberg_oid(relid))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot %s Iceberg table \"%s\" while on branch \"%s\"", verb, get_rel_name(relid), current_branch()),
				errdetail("That would change main too."),
				errhint("%s", strcmp(verb, "truncate") == 0 ? "Use DELETE." : "Run RESET pglake.branch first."));
}

void
note_branch_access(ObjectAccessType access, Oid class, Oid object)
{
	if (class == RelationRelationId && (access == OAT_DROP || access == OAT_TRUNCATE))
		refuse(access == OAT_DROP ? "drop" : "truncate", object);
}

static RangeVar *
altered_table(Node *statement)
{
	return IsA(statement, AlterTableStmt) ? ((AlterTableStmt *) statement)->relation :
		IsA(statement, RenameStmt) ? ((RenameStmt *) statement)->relation :
		IsA(statement, AlterObjectSchemaStmt) ? ((AlterObjectSchemaStmt *) statement)->relation :
		IsA(statement, RefreshMatViewStmt) ? ((RefreshMatViewStmt *) statement)->relation : NULL;
}

/* These read a table's rows to check or describe them. */
static bool
is_for_main(Node *statement)
{
	return IsA(statement, AlterTableStmt) || IsA(statement, AlterDomainStmt) || IsA(statement, VacuumStmt) ||
		IsA(statement, IndexStmt) || IsA(statement, ReindexStmt) || IsA(statement, ClusterStmt) ||
		(IsA(statement, CreateStmt) && ((CreateStmt *) statement)->partbound);
}

static void
check_statement(Node *statement)
{
	Oid			altered = altered_table(statement) ? RangeVarGetRelid(altered_table(statement), NoLock, true) : InvalidOid;
	ListCell   *cell;

	foreach(cell, OidIsValid(altered) ? find_all_inheritors(altered, NoLock, NULL) : NIL)
		refuse("alter", lfirst_oid(cell));
	if (IsA(statement, CopyStmt) && ((CopyStmt *) statement)->is_from)
		check_branch_write(RangeVarGetRelid(((CopyStmt *) statement)->relation, NoLock, false), true);
	if (IsA(statement, CreateTableAsStmt) && !((CreateTableAsStmt *) statement)->into->skipData && current_branch())
	{
		NewTable	table = new_table_of(statement);

		if (*table.method ? names_iceberg(*table.method) : table.name->relpersistence != RELPERSISTENCE_TEMP && names_iceberg(NULL))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("new Iceberg table \"%s\" has no branch \"%s\"", table.name->relname, current_branch()),
					errhint("Create it WITH NO DATA, call lake_iceberg.create_branch(), and insert its rows."));
	}
}

void
run_with_branch(ProcessUtility_hook_type next, UTILITY_PARAMETERS)
{
	if (uses_branches())
		check_statement(plan->utilityStmt);
	if (!current_branch() || !is_for_main(plan->utilityStmt))
	{
		next(UTILITY_ARGUMENTS);
		return;
	}

	bool		was_ignored = ignore_branch(true);

	PG_TRY();
	{
		next(UTILITY_ARGUMENTS);
	}
	PG_FINALLY();
	{
		ignore_branch(was_ignored);
	}
	PG_END_TRY();
}
