/* The planner hook. */
#include "pglake.h"

void
init_planner(void)
{
}
