/* VACUUM of Iceberg tables. */
#include "pglake.h"

bool
run_vacuum(PlannedStmt *statement, const char *text, ProcessUtilityContext context)
{
	return false;
}
