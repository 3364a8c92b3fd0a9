/* What the parts of background work share. */
#ifndef PGLAKE_SCHEDULER_H
#define PGLAKE_SCHEDULER_H

#include "pglake.h"

#include "utils/timestamp.h"

#define AUTOVACUUM_WORKER "pglake autovacuum worker"
#define JOB_WORKER "pglake job worker"

/* How long jobs wait behind a slow one before they get a worker of their own. */
#define JOB_PATIENCE_MS 1000

#define from_now(milliseconds) TimestampTzPlusMilliseconds(GetCurrentTimestamp(), milliseconds)

/* agenda.c: a database gets a job worker at the earliest time requested since its last one. */
typedef struct Visit
{
	Oid			database;
	TimestampTz due;
} Visit;

extern void request_visit(Oid database, TimestampTz due);
extern void visit_at_commit(Oid database);
extern void cancel_visit(Oid database);
extern Visit first_visit(void);
extern void watch_agenda(void);

/* workers.c */
extern void connect_worker(Oid database);
extern void sleep_at_most_until(TimestampTz end);

/* databases.c */
extern List *list_databases(bool only_connectable);

/* ledger.c */
extern void review_databases(bool purge);
extern void purge_if_uninstalled(void);
extern void enter_copy(Oid template, Oid copy);

#endif
