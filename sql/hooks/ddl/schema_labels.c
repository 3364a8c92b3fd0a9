/*
 * A schema's security label holds its Iceberg properties, and a view's its Iceberg metadata: see
 * pglake/backend/external/namespaces.py and pglake/rest/views.py.
 */
#include "ddl/ddl.h"

#include "catalog/pg_class.h"
#include "catalog/pg_namespace.h"
#include "commands/seclabel.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"

/* Its owner can set one directly, and a bad one would spoil the view for everybody. */
static void
check_label(const ObjectAddress *object, const char *label)
{
	bool		is_view = object->classId == RelationRelationId && object->objectSubId == 0 &&
		get_rel_relkind(object->objectId) == RELKIND_VIEW;

	if (label && ((object->classId != NamespaceRelationId && !is_view) ||
				  !JB_ROOT_IS_OBJECT(DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(label))))))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a label for pglake must be a JSON object, on a schema or a view"));
}

void
init_schema_labels(void)
{
	register_label_provider("pglake", check_label);
}
