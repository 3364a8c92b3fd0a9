/*
 * Postgres only logs why a replication worker has failed. For the subscriptions of syncs, the last
 * error of each worker also goes to a file, which pglake/backend/sync/failures.py reads.
 */
#include "sync/sync.h"

#include <unistd.h>

#include "replication/worker_internal.h"

static const char *
member(const char *text)
{
	return json_string(text ? text : "");
}

void
note_worker_failure(ErrorData *error)
{
	if (error->elevel != ERROR || !is_worker_of_sync())
		return;

	char	   *path = psprintf(WORK_DIRECTORY "/failure_%u_%u", MyLogicalRepWorker->subid, MyLogicalRepWorker->relid);
	char	   *draft = psprintf("%s.new", path);
	FILE	   *file = fopen(draft, "w");

	if (!file)
		return;
	fprintf(file, "[%s, %s, %s, %s, %s, %s, %s]", member(unpack_sql_state(error->sqlerrcode)), member(error->message_id),
			member(error->message), member(error->detail), member(error->hint), member(error->context), member(error->column_name));
	if (fclose(file) != 0 || rename(draft, path) != 0)
		unlink(draft);
}
