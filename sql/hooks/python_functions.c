/* SQL functions whose bodies are in Python, and the ones that Python calls for what it cannot do. */
#include "channel.h"

#include "access/xact.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

static Datum
value_of_text(char *text, Oid type, bool *isnull)
{
	Oid			input;
	Oid			parameter;

	*isnull = text == NULL;
	getTypeInputInfo(type, &input, &parameter);
	return text ? OidInputFunctionCall(input, text, parameter, -1) : 0;
}

/*
 * The body of any SQL function `schema.name`: the hook of that name gets the arguments as text
 * (a regclass as its OID), and returns the result as text (a set row after row).
 */
PG_FUNCTION_INFO_V1(call_python);
Datum
call_python(PG_FUNCTION_ARGS)
{
	Oid			function = fcinfo->flinfo->fn_oid;
	char	   *name = psprintf("%s.%s", get_namespace_name(get_func_namespace(function)),
								get_func_name(function));
	Oid		   *types;
	int			count;
	Oid			returns = get_func_signature(function, &types, &count);
	List	   *arguments = NIL;

	for (int i = 0; i < count; i++)
		arguments = lappend(arguments, PG_ARGISNULL(i) ? NULL :
							types[i] == REGCLASSOID ? oid_text(PG_GETARG_OID(i)) :
							portable_text(PG_GETARG_DATUM(i), types[i]));

	List	   *reply = func_volatile(function) == PROVOLATILE_VOLATILE ?
		python_write(name, arguments) : python_read(name, arguments, NULL);

	if (returns == VOIDOID)
		PG_RETURN_VOID();
	if (!fcinfo->flinfo->fn_retset)
		return value_of_text(linitial(reply), returns, &fcinfo->isnull);

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);

	ReturnSetInfo *set = (ReturnSetInfo *) fcinfo->resultinfo;
	AttInMetadata *columns = TupleDescGetAttInMetadata(set->setDesc);

	for (int i = 0; i + set->setDesc->natts <= list_length(reply); i += set->setDesc->natts)
		tuplestore_puttuple(set->setResult,
							BuildTupleFromCStrings(columns, (char **) list_nth_cell(reply, i)));
	return 0;
}

PG_FUNCTION_INFO_V1(request_sidecar);
Datum
request_sidecar(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(request_in_context(text_to_cstring(PG_GETARG_TEXT_PP(0)), PG_GETARG_BOOL(1))));
}

PG_FUNCTION_INFO_V1(read_latest);
Datum
read_latest(PG_FUNCTION_ARGS)
{
	python_read("resume", NIL, GetLatestSnapshot());
	PG_RETURN_VOID();
}

typedef struct KeptPlan
{
	char	   *sql;
	SPIPlanPtr	plan;
} KeptPlan;

static SPIPlanPtr
plan_for(const char *sql, int count)
{
	static List *plans = NIL;
	ListCell   *cell;

	foreach(cell, plans)
		if (strcmp(((KeptPlan *) lfirst(cell))->sql, sql) == 0)
			return ((KeptPlan *) lfirst(cell))->plan;

	Oid		   *types = palloc(count * sizeof(Oid));

	for (int i = 0; i < count; i++)
		types[i] = TEXTOID;

	SPIPlanPtr	plan = SPI_prepare_cursor(sql, count, types, CURSOR_OPT_GENERIC_PLAN);
	MemoryContext outer = MemoryContextSwitchTo(TopMemoryContext);
	KeptPlan   *kept = palloc(sizeof(KeptPlan));

	SPI_keepplan(plan);
	*kept = (KeptPlan) {pstrdup(sql), plan};
	plans = lappend(plans, kept);
	MemoryContextSwitchTo(outer);
	return plan;
}

/*
 * Run a statement on the latest committed rows, at any isolation level, and return its first value.
 * Where a lock keeps those rows still, reading them is no dependency between transactions: it is
 * done with a snapshot that SERIALIZABLE does not track, or appenders would fail on each other.
 */
PG_FUNCTION_INFO_V1(execute_latest);
Datum
execute_latest(PG_FUNCTION_ARGS)
{
	char	   *sql = text_to_cstring(PG_GETARG_TEXT_PP(0));
	bool		untracked = PG_GETARG_BOOL(2) && IsolationIsSerializable();
	Datum	   *values;
	bool	   *nulls;
	int			count;
	text	   *result = NULL;

	deconstruct_array(PG_GETARG_ARRAYTYPE_P(1), TEXTOID, -1, false, TYPALIGN_INT,
					  &values, &nulls, &count);

	char	   *flags = palloc(count);
	MemoryContext outer = CurrentMemoryContext;

	for (int i = 0; i < count; i++)
		flags[i] = nulls[i] ? 'n' : ' ';
	SPI_connect();

	SPIPlanPtr	plan = plan_for(sql, count);

	SPI_execute_snapshot(plan, values, flags, untracked ? SnapshotSelf : GetLatestSnapshot(),
						 InvalidSnapshot, false, true, 0);
	if (SPI_tuptable && SPI_processed > 0)
	{
		char	   *value = SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1);

		MemoryContextSwitchTo(outer);
		result = value ? cstring_to_text(value) : NULL;
	}
	SPI_finish();
	fcinfo->isnull = result == NULL;
	PG_RETURN_TEXT_P(result);
}
