/* Runs DDL. It takes Iceberg's options out of a statement, which Postgres would refuse. */
#include "ddl/ddl.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "commands/tablecmds.h"
#include "nodes/makefuncs.h"
#include "parser/parse_type.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

static List *
add_options(List *options, List *elements, const char *action)
{
	static const char *const actions[] = {
		[DEFELEM_UNSPEC] = "add", [DEFELEM_ADD] = "add", [DEFELEM_SET] = "change", [DEFELEM_DROP] = "drop"
	};
	ListCell   *cell;

	foreach(cell, elements)
	{
		DefElem    *element = lfirst(cell);

		options = list_concat(options, list_make3(
			pstrdup(action ? action : actions[element->defaction]),
			element->defnamespace ? psprintf("%s.%s", element->defnamespace, element->defname) : element->defname,
			element->arg ? defGetString(element) : "true"));
	}
	return options;
}

NewTable
new_table_of(Node *statement)
{
	CreateStmt *create = IsA(statement, CreateStmt) ? (CreateStmt *) statement : NULL;
	IntoClause *into = IsA(statement, CreateTableAsStmt) ? ((CreateTableAsStmt *) statement)->into : NULL;

	if (create && !create->partspec)
		return (NewTable) {create->relation, &create->accessMethod, &create->options};
	return into ? (NewTable) {into->rel, &into->accessMethod, &into->options} : (NewTable) {0};
}

/* Since Postgres 17 a partition takes its parent's access method, if the parent has one. */
static char *
inherited_method(CreateStmt *create)
{
	Oid			parent = create->partbound ? RangeVarGetRelid(linitial(create->inhRelations), NoLock, true) : InvalidOid;
	HeapTuple	tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(parent));

	return tuple ? get_am_name(((Form_pg_class) GETSTRUCT(tuple))->relam) : NULL;
}

static void
mention_logging(const char *table)
{
	ereport(NOTICE, errmsg("Iceberg table \"%s\" is logged", table),
			errdetail("Its rows are written to files, which outlast a crash."));
}

static void
prepare_creation(Node *statement, NewTable table)
{
	if (!*table.method && IsA(statement, CreateStmt))
		*table.method = inherited_method((CreateStmt *) statement);
	if (!names_iceberg(*table.method))
		return;
	if (!*table.method && (creating_extension || table.name->relpersistence == RELPERSISTENCE_TEMP ||
						   (table.name->schemaname && strncmp(table.name->schemaname, "pg_temp", 7) == 0)))
	{
		*table.method = "heap";
		return;
	}
	if (table.name->relpersistence == RELPERSISTENCE_UNLOGGED)
	{
		table.name->relpersistence = RELPERSISTENCE_PERMANENT;
		mention_logging(table.name->relname);
	}
	running_statement->fills_table = true;
	running_statement->new_table_options = add_options(NIL, *table.options, "add");
	*table.options = NIL;
}

/* Buffered rows fit a table as it is: they are taken over before it, its parent or its type is altered. */
static void
take_buffers(AlterTableStmt *alter)
{
	LOCKMODE	lock = AlterTableGetLockLevel(alter->cmds);
	Oid			relid = lock == AccessExclusiveLock && alter->objtype != OBJECT_INDEX ?
		AlterTableLookupRelation(alter, lock) : InvalidOid;
	ListCell   *cell;

	if (!OidIsValid(relid))
		return;
	foreach(cell, get_rel_relkind(relid) == RELKIND_COMPOSITE_TYPE ? tables_using_type(get_rel_type_id(relid)) :
			alter->relation->inh ? find_all_inheritors(relid, NoLock, NULL) : list_make1_oid(relid))
	{
		if (!is_iceberg_oid(lfirst_oid(cell)))
			continue;
		LockRelationOid(lfirst_oid(cell), lock);
		take_buffer(lfirst_oid(cell));
	}
}

/* A restore with --disable-triggers must leave on the one that takes its rows: see 65_dumps.sql. */
static void
keep_restoring(AlterTableCmd *command, Oid relid)
{
	if ((command->subtype == AT_DisableTrigAll || command->subtype == AT_EnableTrigAll) &&
		relid == get_relname_relid("dumped_state", get_namespace_oid("lake_engine", true)))
	{
		command->subtype = AT_EnableAlwaysTrig;
		command->name = "restore";
	}
}

/* For a table that is an Iceberg table when the statement ends. */
static void
keep_logged(AlterTableStmt *alter, Oid relid)
{
	bool		is_unlogged = get_rel_persistence(relid) == RELPERSISTENCE_UNLOGGED;
	bool		sets_logged = false;
	ListCell   *cell;

	foreach(cell, alter->cmds)
	{
		AlterTableCmd *command = lfirst(cell);

		if (command->subtype == AT_SetUnLogged)
		{
			command->subtype = AT_SetLogged;
			mention_logging(alter->relation->relname);
		}
		sets_logged |= command->subtype == AT_SetLogged;
	}
	if (is_unlogged && !sets_logged)
	{
		AlterTableCmd *command = makeNode(AlterTableCmd);

		command->subtype = AT_SetLogged;
		alter->cmds = lappend(alter->cmds, command);
		mention_logging(alter->relation->relname);
	}
}

static void
prepare_alteration(AlterTableStmt *alter)
{
	Oid			relid = RangeVarGetRelid(alter->relation, NoLock, true);
	bool		iceberg = is_iceberg_oid(relid);
	bool		ends_as_iceberg = iceberg;
	List	   *options = NIL;
	List	   *retyped = NIL;
	ListCell   *cell;

	foreach(cell, alter->cmds)
	{
		AlterTableCmd *command = lfirst(cell);

		keep_restoring(command, relid);
		if (command->subtype == AT_SetAccessMethod && get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE)
			ends_as_iceberg = names_iceberg(command->name);
		if (command->subtype == AT_AlterColumnType && !((ColumnDef *) command->def)->raw_default)
			retyped = lappend(retyped, command->name);
	}
	running_statement->leaves_iceberg = iceberg && !ends_as_iceberg;
	iceberg |= ends_as_iceberg;
	if (ends_as_iceberg && OidIsValid(relid))
		keep_logged(alter, relid);
	if (list_length(retyped) == list_length(alter->cmds))
		running_statement->retyped = retyped;

	foreach(cell, iceberg ? alter->cmds : NIL)
	{
		AlterTableCmd *command = lfirst(cell);

		if (command->subtype != AT_SetRelOptions && command->subtype != AT_ResetRelOptions &&
			command->subtype != AT_GenericOptions)
			continue;
		options = add_options(options, (List *) command->def,
							  command->subtype == AT_SetRelOptions ? "set" :
							  command->subtype == AT_ResetRelOptions ? "reset" : NULL);
		/* An empty RESET changes nothing, but checks ownership and takes the strongest lock. */
		command->subtype = AT_ResetRelOptions;
		command->def = NULL;
	}
	take_buffers(alter);
	note_detaching(alter);
	if (!iceberg)
		return;
	/* The lock is the one that Postgres is about to take; the name may mean another table by then. */
	relid = AlterTableLookupRelation(alter, AlterTableGetLockLevel(alter->cmds));
	if (OidIsValid(relid))
		touch_table(relid, options);
}

/* The stored text of a label would no longer read back. */
static void
refuse_label_change(AlterEnumStmt *alter)
{
	List	   *relids = tables_using_type(typenameTypeId(NULL, makeTypeNameFromNameList(alter->typeName)));

	if (relids)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot rename a value of an enum that Iceberg table \"%s\" uses",
					   get_rel_name(linitial_oid(relids))),
				errdetail("The table's files hold each value as its text."),
				errhint("Add the new value and UPDATE the rows. Or change the column's type to text, rename "
						"the value, and change the type back with a USING clause that gives the new name."));
}

static void
prepare(Node *statement)
{
	if (IsA(statement, ExplainStmt))
	{
		Query	   *query = (Query *) ((ExplainStmt *) statement)->query;

		if (IsA(query, Query) && query->utilityStmt)
			prepare(query->utilityStmt);
	}
	else if (new_table_of(statement).name)
		prepare_creation(statement, new_table_of(statement));
	else if (IsA(statement, RefreshMatViewStmt))
	{
		running_statement->fills_table =
			is_iceberg_oid(RangeVarGetRelid(((RefreshMatViewStmt *) statement)->relation, NoLock, true));
		running_statement->refreshes_concurrently = ((RefreshMatViewStmt *) statement)->concurrent;
	}
	else if (IsA(statement, AlterTableStmt))
		prepare_alteration((AlterTableStmt *) statement);
	else if (IsA(statement, RenameStmt) || IsA(statement, AlterObjectSchemaStmt))
		running_statement->renames = true;
	else if (IsA(statement, AlterEnumStmt) && ((AlterEnumStmt *) statement)->oldVal)
		refuse_label_change((AlterEnumStmt *) statement);
	else if (IsA(statement, DropStmt))
	{
		running_statement->drops = ((DropStmt *) statement)->removeType != OBJECT_INDEX;
		drop_tables_before_catalog((DropStmt *) statement);
	}
	else if (IsA(statement, DropOwnedStmt))
		running_statement->drops = true;
	else if (IsA(statement, IndexStmt))
	{
		/* Before CONCURRENTLY commits an invalid index. */
		RangeVar   *table = ((IndexStmt *) statement)->relation;
		Oid			relid = table ? RangeVarGetRelid(table, NoLock, true) : InvalidOid;

		if (is_iceberg_oid(relid))
			require_tids(relid);
	}
}

/* These may end the transaction, and with it anything that a DdlStatement has noted. */
static bool
changes_no_table(Node *statement)
{
	return IsA(statement, TransactionStmt) || IsA(statement, CallStmt) || IsA(statement, DoStmt) ||
		IsA(statement, ClusterStmt) || IsA(statement, ReindexStmt) ||
		IsA(statement, VariableSetStmt) || IsA(statement, FetchStmt) || IsA(statement, ExecuteStmt);
}

void
run_ddl(ProcessUtility_hook_type next, UTILITY_PARAMETERS)
{
	DdlStatement own = {.outer = running_statement, .memory = CurrentMemoryContext};
	bool		ready = IsTransactionState() && !IsA(plan->utilityStmt, TransactionStmt) && extension_is_ready();

	if (!ready || changes_no_table(plan->utilityStmt))
	{
		next(UTILITY_ARGUMENTS);
		return;
	}

	/* A subcommand's changes are part of its statement's, which is not over. */
	if (context != PROCESS_UTILITY_SUBCOMMAND || !running_statement)
		running_statement = &own;
	PG_TRY();
	{
		if (read_only)
			plan = copyObject(plan);
		read_only = false;
		prepare(plan->utilityStmt);
		next(UTILITY_ARGUMENTS);
		if (running_statement == &own)
		{
			settle_changes();
			settle_drops();
		}
	}
	PG_FINALLY();
	{
		running_statement = own.outer;
	}
	PG_END_TRY();
}
