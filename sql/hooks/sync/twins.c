/*
 * Keeps a table's Iceberg twin equal to it: see sql/objects/63_twins.sql for the rows, and
 * pglake/backend/sync/twins.py for the columns.
 */
#include "sync/sync.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/tablecmds.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/guc.h"

#define TWIN_TRIGGER "pglake_twin"

/* A statement that returns a row has found that the twin cannot follow. */
static void
run_statements(List *statements, TriggerData *trigger)
{
	bool		is_update = TRIGGER_FIRED_BY_UPDATE(trigger->tg_event);
	int			count = TRIGGER_FIRED_FOR_ROW(trigger->tg_event) ? 2 : 0;
	TupleDesc	columns = RelationGetDescr(trigger->tg_relation);
	Oid			types[] = {columns->tdtypeid, columns->tdtypeid};
	Datum		rows[2];
	ListCell   *cell;

	for (int i = 0; i < count; i++)
		rows[i] = heap_copy_tuple_as_datum(i && is_update ? trigger->tg_newtuple : trigger->tg_trigtuple, columns);
	SPI_connect();
	SPI_register_trigger_data(trigger);
	foreach(cell, statements)
		if (SPI_execute_with_args(lfirst(cell), count, types, rows, NULL, false, 0) == SPI_OK_SELECT && SPI_processed)
			ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg_internal("%s", SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1)));
	SPI_finish();
}

/* As the table's owner, since a writer needs no privilege on the twin. */
PG_FUNCTION_INFO_V1(keep_twin);
Datum
keep_twin(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_AFTER(((TriggerData *) fcinfo->context)->tg_event))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED), errmsg("this function is an AFTER trigger"));

	TriggerData *trigger = (TriggerData *) fcinfo->context;
	TriggerEvent event = trigger->tg_event;
	char	   *operation = TRIGGER_FIRED_BY_INSERT(event) ? "INSERT" : TRIGGER_FIRED_BY_UPDATE(event) ? "UPDATE" :
		TRIGGER_FIRED_BY_DELETE(event) ? "DELETE" : "TRUNCATE";
	int			portable = use_portable_settings();
	int			settings = NewGUCNestLevel();
	Oid			user;
	int			security;

	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(trigger->tg_relation->rd_rel->relowner,
						   security | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION | SECURITY_NOFORCE_RLS);
	set_config_option("search_path", "pg_catalog, pg_temp", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, ERROR, false);

	/* A heap table has no branches, so its changes are for the twin's main. */
	bool		was_ignored = ignore_branch(true);

	PG_TRY();
	{
		run_statements(sql_call("twin_statements", list_make3(oid_text(RelationGetRelid(trigger->tg_relation)), operation,
															  TRIGGER_FIRED_FOR_ROW(event) ? "ROW" : "STATEMENT")),
					   trigger);
	}
	PG_FINALLY();
	{
		ignore_branch(was_ignored);
	}
	PG_END_TRY();
	AtEOXact_GUC(false, settings);
	SetUserIdAndSecContext(user, security);
	restore_settings(portable);
	return PointerGetDatum(NULL);
}

static bool
has_twin(RangeVar *table)
{
	Oid			relid = table ? RangeVarGetRelid(table, NoLock, true) : InvalidOid;

	return OidIsValid(relid) && OidIsValid(get_trigger_oid(relid, TWIN_TRIGGER, true));
}

List *
before_twin_change(Node *statement)
{
	RangeVar   *table = NULL;
	LOCKMODE	lock = AccessExclusiveLock;

	if (IsA(statement, AlterTableStmt))
	{
		AlterTableStmt *alter = (AlterTableStmt *) statement;
		AlterTableCmd *first = linitial(alter->cmds);
		bool		attaches = first->subtype == AT_AttachPartition;

		table = attaches ? ((PartitionCmd *) first->def)->name : alter->relation;
		if (!attaches && has_twin(table))
			lock = AlterTableGetLockLevel(alter->cmds);
	}
	else if (IsA(statement, RenameStmt) && ((RenameStmt *) statement)->renameType == OBJECT_COLUMN)
		table = ((RenameStmt *) statement)->relation;
	if (!has_twin(table) || !extension_is_ready())
		return NIL;

	Oid			relid = RangeVarGetRelidExtended(table, lock, 0, RangeVarCallbackOwnsRelation, NULL);

	return python_read("describe_twinned", list_make1(oid_text(relid)), NULL);
}

void
after_twin_change(List *before)
{
	if (!before)
		return;
	CommandCounterIncrement();
	python_write("alter_twin", before);
}
