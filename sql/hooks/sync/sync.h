/*
 * What keeping tables in step takes of C: a connection to a source, the copy of its tables, batches of
 * its changes, the errors of Postgres's replication workers, and the trigger of a twin.
 * May use: bridge, arrow, rows, table, query, execution, copy.
 */
#ifndef PGLAKE_SYNC_H
#define PGLAKE_SYNC_H

#include "bridge/bridge.h"

#include "replication/walreceiver.h"

/* apply_stream.c */
extern bool is_worker_of_sync(void);
extern void batch_apply_stream(void);

/* first_copy.c */
extern void load_copy_in_bulk(WalReceiverFunctionsType *functions);

/* change_batches.c */
extern bool batch_change(char action, StringInfo message, XLogRecPtr lsn);
extern void apply_batch(void);

/* worker_failures.c */
extern void note_worker_failure(ErrorData *error);

/* twins.c: the first is called before a statement, and its result is given to the second after it. */
extern List *before_twin_change(Node *statement);
extern void after_twin_change(List *before);

#endif
