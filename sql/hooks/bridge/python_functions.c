/* SQL functions whose bodies are in Python. */
#include "bridge/bridge.h"

#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

static Datum
value_of_text(char *text, Oid type, bool *isnull)
{
	Oid			input;
	Oid			parameter;

	*isnull = text == NULL;
	getTypeInputInfo(type, &input, &parameter);
	return text ? OidInputFunctionCall(input, text, parameter, -1) : 0;
}

static char *
oids_text(ArrayType *relations)
{
	ARR_ELEMTYPE(relations) = OIDOID;
	return portable_text(PointerGetDatum(relations), OIDARRAYOID);
}

/* A function that has a meaning on a branch looks at the setting itself. */
static List *
call_on_main(Oid function, const char *name, List *arguments)
{
	bool		is_on_a_branch = current_branch() != NULL;
	bool		was_ignored = ignore_branch(true);
	List	   *volatile reply;

	PG_TRY();
	{
		if (is_on_a_branch)
			python_read("check_branch_call", list_make1(pstrdup(name)), NULL);
		reply = func_volatile(function) == PROVOLATILE_VOLATILE ?
			python_write(name, arguments) : python_read(name, arguments, NULL);
	}
	PG_FINALLY();
	{
		ignore_branch(was_ignored);
	}
	PG_END_TRY();
	return reply;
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
							types[i] == REGCLASSARRAYOID ? oids_text(PG_GETARG_ARRAYTYPE_P_COPY(i)) :
							portable_text(PG_GETARG_DATUM(i), types[i]));

	List	   *reply = call_on_main(function, name, arguments);

	if (returns == VOIDOID)
		PG_RETURN_VOID();
	if (!fcinfo->flinfo->fn_retset)
		return value_of_text(reply ? linitial(reply) : NULL, returns, &fcinfo->isnull);

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);

	ReturnSetInfo *set = (ReturnSetInfo *) fcinfo->resultinfo;
	AttInMetadata *columns = TupleDescGetAttInMetadata(set->setDesc);

	for (int i = 0; i + set->setDesc->natts <= list_length(reply); i += set->setDesc->natts)
		tuplestore_puttuple(set->setResult,
							BuildTupleFromCStrings(columns, (char **) list_nth_cell(reply, i)));
	return 0;
}
