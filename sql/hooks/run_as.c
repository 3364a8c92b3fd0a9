/* Runs SQL that a user wrote as that user, under the restrictions of Postgres's own maintenance. */
#include "pglake.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc.h"

/* Returns the count of rows, and the first value of the first row. */
PG_FUNCTION_INFO_V1(run_as);
Datum
run_as(PG_FUNCTION_ARGS)
{
	List	   *arguments = strings_of_array(PG_GETARG_DATUM(2));
	List	   *settings = strings_of_array(PG_GETARG_DATUM(3));
	int			count = list_length(arguments);
	Oid		   *types = palloc(count * sizeof(Oid));
	Datum	   *values = palloc(count * sizeof(Datum));
	char	   *nulls = palloc(count);
	ArrayBuildState *result = initArrayResult(TEXTOID, CurrentMemoryContext, false);
	int			level = NewGUCNestLevel();
	Oid			user;
	int			security;

	for (int i = 0; i < count; i++)
	{
		types[i] = TEXTOID;
		nulls[i] = list_nth(arguments, i) ? ' ' : 'n';
		values[i] = list_nth(arguments, i) ? CStringGetTextDatum(list_nth(arguments, i)) : 0;
	}
	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(PG_GETARG_OID(0), security | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	for (int i = 0; i + 1 < list_length(settings); i += 2)
		set_config_option(list_nth(settings, i), list_nth(settings, i + 1), PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, ERROR, false);
	SPI_connect();
	if (SPI_execute_with_args(text_to_cstring(PG_GETARG_TEXT_PP(1)), count, types, values, nulls, false, 0) < 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("transaction commands and COPY with the client cannot be run here"));

	char	   *first = SPI_tuptable && SPI_processed > 0 && SPI_tuptable->tupdesc->natts > 0 ?
		SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1) : NULL;

	accumArrayResult(result, CStringGetTextDatum(psprintf(UINT64_FORMAT, SPI_processed)), false, TEXTOID, result->mcontext);
	accumArrayResult(result, first ? CStringGetTextDatum(first) : 0, !first, TEXTOID, result->mcontext);
	SPI_finish();
	AtEOXact_GUC(false, level);
	SetUserIdAndSecContext(user, security);
	return makeArrayResult(result, CurrentMemoryContext);
}
