/* Before Postgres 18, a bitmap scan reads ahead in its table's file by itself. Ours has no such blocks. */
#include "execution/execution.h"

#include "nodes/nodeFuncs.h"

#if PG_VERSION_NUM < 180000
static bool
stop_in(PlanState *node, void *unused)
{
	if (IsA(node, BitmapHeapScanState) && is_iceberg(((ScanState *) node)->ss_currentRelation))
		((BitmapHeapScanState *) node)->prefetch_maximum = 0;
	return planstate_tree_walker(node, stop_in, NULL);
}
#endif

void
stop_prefetching(QueryDesc *statement)
{
#if PG_VERSION_NUM < 180000
	if (iceberg_methods)
		stop_in(statement->planstate, NULL);
#endif
}
