/* Calls from C into pglake.backend, through two PL/Python functions. */
#include "bridge/bridge.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

uint64		schema_generation = 1;

static bool is_in_python;

char *
oid_text(Oid oid)
{
	return psprintf("%u", oid);
}

bool
extension_is_ready(void)
{
	return OidIsValid(GetSysCacheOid1(AMNAME, Anum_pg_am_oid, CStringGetDatum("iceberg"))) &&
		OidIsValid(get_namespace_oid("pglake", true));
}

/* Neither the search path nor privileges matter. Without the extension the schema may be anyone's. */
Oid
extension_function(const char *name, int count, const Oid *types)
{
	if (!extension_is_ready() && !(creating_extension && CurrentExtensionObject == get_extension_oid("pglake", true)))
		return InvalidOid;
	return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
						   PointerGetDatum(buildoidvector(types, count)),
						   ObjectIdGetDatum(get_namespace_oid("pglake", true)));
}

Datum
array_of_strings(List *strings)
{
	ArrayBuildState *array = initArrayResult(TEXTOID, CurrentMemoryContext, true);
	ListCell   *cell;

	foreach(cell, strings)
		accumArrayResult(array, lfirst(cell) ? CStringGetTextDatum(lfirst(cell)) : 0,
						 lfirst(cell) == NULL, TEXTOID, CurrentMemoryContext);
	return makeArrayResult(array, CurrentMemoryContext);
}

List *
strings_of_array(Datum array)
{
	Datum	   *values;
	bool	   *nulls;
	int			count;
	List	   *strings = NIL;

	deconstruct_array(DatumGetArrayTypeP(array), TEXTOID, -1, false, TYPALIGN_INT,
					  &values, &nulls, &count);
	for (int i = 0; i < count; i++)
		strings = lappend(strings, nulls[i] ? NULL : TextDatumGetCString(values[i]));
	return strings;
}

void
raise_error(const char *sqlstate, const char *message, const char *detail, const char *hint)
{
	ereport(ERROR,
			errcode(MAKE_SQLSTATE(sqlstate[0], sqlstate[1], sqlstate[2], sqlstate[3], sqlstate[4])),
			errmsg_internal("%s", message),
			*detail ? errdetail_internal("%s", detail) : 0,
			*hint ? errhint("%s", hint) : 0);
}

/* Errors come back as values, since PL/Python would add a traceback to a raised one. */
static List *
results_of(Datum array)
{
	List	   *reply = strings_of_array(array);

	if (linitial(reply))
		raise_error(linitial(reply), lsecond(reply), lthird(reply), lfourth(reply));
	return list_delete_first(reply);
}

static void
load_package(void)
{
	static bool is_loaded;

	if (!is_loaded)
		results_of(OidFunctionCall1(extension_function("load_package", 1, (Oid[]) {TEXTOID}),
									CStringGetTextDatum(GetConfigOption("pglake.package", false, false))));
	is_loaded = true;
}

/*
 * pg_stat_statements takes for a client's own whatever runs outside the executor: in planning, at
 * commit, in a worker. Where it tracks only those, it is off until AtEOXact_GUC() gets the result.
 */
static int
hide_internal_statements(void)
{
	static const char setting[] = "pg_stat_statements.track";
	const char *tracked = GetConfigOption(setting, true, false);
	int			level = NewGUCNestLevel();

	if (tracked && strcmp(tracked, "top") == 0)
		set_config_option(setting, "none", PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	return level;
}

static List *
call_hook(const char *function, const char *name, List *arguments, Snapshot snapshot)
{
	Oid			hook = extension_function(function, 4, (Oid[]) {TEXTOID, OIDOID, INT8OID, TEXTARRAYOID});
	bool		is_nested = is_in_python;
	Oid			user;
	int			security;
	Datum		result;

	/* Only validators get here then, and what pg_upgrade brings along has been checked before. */
	if (IsBinaryUpgrade)
		return NIL;
	if (!OidIsValid(hook))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("extension \"pglake\" is not installed in this database"));
	if (uses_branches())
		name = psprintf("branch:%s", name);
	if (IsInParallelMode() && !PARALLEL_MODE_HAS_SUBTRANSACTIONS)
		name = psprintf("parallel:%s", name);

	GetUserIdAndSecContext(&user, &security);
	PushActiveSnapshot(snapshot ? snapshot :
					   ActiveSnapshotSet() ? GetActiveSnapshot() : GetTransactionSnapshot());
	SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, security | SECURITY_LOCAL_USERID_CHANGE);

	/* A call that Python's own SQL causes is for whomever Python acts for, not for the superuser. */
	Oid			acting_for = is_nested && user == BOOTSTRAP_SUPERUSERID ? InvalidOid : user;
	int			settings = hide_internal_statements();

	is_in_python = true;
	PG_TRY();
	{
		load_package();
		result = OidFunctionCall4(hook, CStringGetTextDatum(name), ObjectIdGetDatum(acting_for),
								  Int64GetDatum(schema_generation), array_of_strings(arguments));
	}
	PG_FINALLY();
	{
		is_in_python = is_nested;
		SetUserIdAndSecContext(user, security);
		raise_parallel_sql_failure();
	}
	PG_END_TRY();
	AtEOXact_GUC(true, settings);
	PopActiveSnapshot();
	return results_of(result);
}

List *
python_read(const char *name, List *arguments, Snapshot snapshot)
{
	return call_hook("read_hook", name, arguments, snapshot);
}

List *
python_write(const char *name, List *arguments)
{
	if (IsInParallelMode())
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_STATE),
				errmsg("cannot change an Iceberg table during a parallel operation"),
				errhint("Mark the function that does so PARALLEL UNSAFE."));
	return call_hook("write_hook", name, arguments, NULL);
}

List *
sql_call(const char *name, List *arguments)
{
	Oid			function = extension_function(name, 1, (Oid[]) {TEXTARRAYOID});

	PushActiveSnapshot(GetLatestSnapshot());

	int			settings = hide_internal_statements();
	Datum		result = OidFunctionCall1(function, array_of_strings(arguments));

	AtEOXact_GUC(true, settings);
	PopActiveSnapshot();
	return strings_of_array(result);
}
