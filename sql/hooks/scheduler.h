/* What the launcher and its workers share. */
#ifndef PGLAKE_SCHEDULER_H
#define PGLAKE_SCHEDULER_H

#include "vacuum.h"

#include "utils/timestamp.h"

#define AUTOVACUUM_WORKER "pglake autovacuum worker"
#define JOB_WORKER "pglake job worker"

/* scheduler.c: a database gets a job worker at the earliest time requested since its last one. */
extern void request_visit(Oid database, TimestampTz due);
extern void cancel_visit(Oid database);
extern bool is_visit_overdue(void);

extern TimestampTz from_now(int64 milliseconds);
extern void sleep_at_most_until(TimestampTz end);
extern void reload_if_asked(void);

/* Leaves the worker with memory that outlasts its transactions. */
extern void connect_worker(Oid database);

/* In a transaction of its own. An error is logged, and its text returned. */
extern char *try_work(void (*work) (const char *), const char *argument);

/* autovacuum.c */
extern bool is_autovacuum_on(void);

/* jobs.c */
extern void init_jobs(void);

#endif
