/* The background worker that maintains Iceberg tables. */
#include "pglake.h"

void
init_autovacuum(void)
{
}
