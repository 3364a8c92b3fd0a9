/*
 * The ways from C to Python and to the sidecar, and the settings that go along.
 * May use: nothing.
 */
#ifndef PGLAKE_BRIDGE_H
#define PGLAKE_BRIDGE_H

#include "postgres.h"

#include <sys/uio.h>

#include "executor/tuptable.h"
#include "lib/stringinfo.h"
#include "nodes/pg_list.h"
#include "tcop/utility.h"
#include "utils/jsonb.h"
#include "utils/rel.h"
#include "utils/snapshot.h"

/* The sidecar's socket, caches and spill files. Base backups skip a name with this prefix. */
#define WORK_DIRECTORY "pgsql_tmp_pglake"
#define SIDECAR_SOCKET WORK_DIRECTORY "/socket"

/* A function that takes `next` before these passes the statement on to it. */
#define UTILITY_PARAMETERS PlannedStmt *plan, const char *text, bool read_only, ProcessUtilityContext context, \
	ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *receiver, QueryCompletion *completion
#define UTILITY_ARGUMENTS plan, text, read_only, context, parameters, environment, receiver, completion

/*
 * python.c: call the function that pglake.backend.hooks registers under `name`. Arguments and
 * results are lists of C strings. It runs as a superuser, and is told who the real user is.
 * python_read cannot write, and sees the catalog as `snapshot` does (NULL: the active one).
 */
extern bool extension_is_ready(void);
extern List *python_read(const char *name, List *arguments, Snapshot snapshot);
extern List *python_write(const char *name, List *arguments);

/* The same for a SQL function of the extension, with the latest snapshot. It starts no Python. */
extern List *sql_call(const char *name, List *arguments);

extern char *oid_text(Oid oid);
extern Datum array_of_strings(List *strings);
extern List *strings_of_array(Datum array);
extern Oid	extension_function(const char *name, int count, const Oid *types);
extern void raise_error(const char *sqlstate, const char *message, const char *detail, const char *hint);

/* Grows whenever any relation's definition may have changed. */
extern uint64 schema_generation;

/* spi.c */
extern void select_with_kept_plan(const char *sql, Datum arguments);
extern Snapshot latest_snapshot(void);

/* parallel_sql.c */
#if PG_VERSION_NUM >= 170000
#define PARALLEL_MODE_HAS_SUBTRANSACTIONS true
#else
#define PARALLEL_MODE_HAS_SUBTRANSACTIONS false
#endif

extern void raise_parallel_sql_failure(void);

/* settings.c */
extern void init_settings(void);
extern int	number_setting(const char *name);
extern bool is_enabled(const char *name);

/* JSON objects of the settings that go with each request, and to the sidecar itself. */
extern char *request_settings(void);
extern char *sidecar_settings(void);

/* branches.c. On main there is no current branch. */
extern void init_branches(void);
extern const char *current_branch(void);
extern void forget_branched_tables(void);
extern void check_branch_write(Oid relid, bool only_adds);

/* Also true if the session has left a branch on which this transaction has written. */
extern bool uses_branches(void);

/* For work that is for main in any session. Returns what to pass when the work ends, or fails. */
extern bool ignore_branch(bool ignored);

/* portable_text.c */
extern char *portable_text(Datum value, Oid type);
extern bool text_ignores_settings(Oid type);
extern int	use_portable_settings(void);
extern void restore_settings(int level);

/* channel.c: conversations with the sidecar, which pglake/protocol.py describes. */
typedef enum FrameKind
{
	FRAME_JSON = 'J',
	FRAME_BATCH = 'B',
	FRAME_QUESTION = 'Q',
	FRAME_END = 'Z',
	FRAME_ERROR = 'E',
	FRAME_DECLINE = 'D'
} FrameKind;

typedef struct Channel Channel;

/*
 * Send a JSON request. Questions are answered under `snapshot` (NULL: the active one). The
 * conversation is cancelled if the current memory context goes before it has ended.
 */
extern Channel *channel_open(const char *request, Snapshot snapshot);
extern void channel_send(Channel *channel, FrameKind kind, const char *data, size_t length);

/* The same from several pieces, of which the first is left free for the frame's header. */
extern void channel_send_pieces(Channel *channel, FrameKind kind, struct iovec *pieces, int count);

/* The next frame, valid until the one after. Questions are answered and errors raised here. */
extern FrameKind channel_receive(Channel *channel, StringInfo *payload);
extern char *channel_reply(Channel *channel);
extern void channel_close(Channel *channel);

/* A whole conversation without batches: the JSON reply to a JSON request. */
extern char *sidecar_request(const char *request, Snapshot snapshot);

/* Names this transaction to the sidecar, which keeps its staged rows until it ends. */
extern const char *sidecar_transaction(void);
extern void end_sidecar_transaction(bool aborted);

/* The JSON members "settings" and, for a request that writes, "transaction" and "writer". */
extern char *request_context(bool writes);

/* sidecar_request with these JSON members and that context, under the active snapshot. */
extern char *request_in_context(const char *members, bool writes);

/* statement_timeout.c */
extern void resume_statement_timeout(void);
extern void end_resumed_timeout(void);

/* json.c */
extern Jsonb *parse_reply(const char *reply);
extern List *reply_strings(Jsonb *reply, const char *key);
extern char *reply_string(Jsonb *reply, const char *key);
extern char *json_string(const char *text);

/* options.c. with_options puts each name and then its value after `arguments`. */
extern DefElem *find_option(List *options, const char *name);
extern List *with_options(List *arguments, List *options);

/* origin.c: the "writer" of a request, which the sidecar's `Origin` reads. */
extern void init_origin(void);
extern char *origin_name(void);

/* primitives.c */
extern uint64 full_xid(TransactionId xid);

/* sidecar_worker.c */
extern void init_sidecar_worker(void);

#endif
