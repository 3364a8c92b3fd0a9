/* What VACUUM and autovacuum share. pglake/backend/vacuum.py decides what is done. */
#ifndef PGLAKE_VACUUM_H
#define PGLAKE_VACUUM_H

#include "pglake.h"

/* vacuum.c: each step of the work commits. `manner` is a list of the words of `Manner`. */
extern void next_transaction(void);
extern void vacuum_table(const char *relid, List *manner);

/* database_copies.c */
extern List *list_databases(bool only_connectable);
extern void review_databases(bool purge);
extern void purge_whole_database(void);

#endif
