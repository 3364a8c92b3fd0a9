/*
 * COPY with files and into Iceberg tables, and tables that are made from files.
 * May use: bridge, arrow, rows, table, query, execution.
 */
#ifndef PGLAKE_COPY_H
#define PGLAKE_COPY_H

#include "execution/execution.h"

#include "commands/copy.h"
#include "storage/fd.h"

/* A condition, as Python takes it. */
#define FLAG(condition) ((condition) ? "yes" : "")

/* copy_statements.c */
extern bool is_own_copy(Node *statement);
extern void run_copy(ProcessUtility_hook_type next, UTILITY_PARAMETERS);
extern List *chosen_options(List *options, Jsonb *plan, const char *key);

/* What Python makes of a COPY with a file that the sidecar reads or stores. */
typedef struct CopyPlan
{
	Jsonb	   *reply;
	char	   *members;		/* of every request */
	List	   *options;		/* for Postgres's own COPY, which writes or reads the text */
	bool		is_binary;		/* to the client */
	File		spool;			/* for the caller to close */
	char	   *path;			/* of the spool */
} CopyPlan;

extern CopyPlan plan_copy(CopyStmt *statement, Oid relid, List *attnums);

/* target.c: the table of a COPY FROM, which the user may fill. */
typedef struct CopyTarget
{
	Relation	table;
	ParseState *parser;
	Node	   *filter;
	List	   *attnums;
	bool		may_bypass;		/* the executor, if the input has the `defaulted` columns */
	List	   *defaulted;
} CopyTarget;

extern CopyTarget open_copy_target(CopyStmt *statement, const char *text);
extern CopyFromState begin_copy_from(CopyTarget *target, const char *file, copy_data_source_cb source,
									 List *columns, List *options);

/* bulk_copy.c, file_load.c and file_export.c: they return the number of rows. */
extern bool is_bulk_copy(CopyStmt *statement);
extern uint64 copy_in_bulk(CopyStmt *statement, const char *text);
extern uint64 copy_from_file(CopyStmt *statement, const char *text);
extern uint64 copy_to_file(CopyStmt *statement, const char *text);

/* bulk_copy.c. `read` appends some input, and is false at its end. False, with nothing read, if the sidecar cannot help. */
extern bool copy_from_reader(CopyStmt *statement, bool (*read) (StringInfo input));

/* client.c. A spool is a temporary file, named by its absolute path. */
extern void invite_client(bool binary, int columns);
extern bool read_client(StringInfo into);
extern char *new_spool(File *file);
extern void check_spool(bool worked);
extern void spool_from_client(const char *path, bool binary);
extern void spool_to_client(const char *path, bool binary);
extern void start_copy_progress(Oid relid, CopyStmt *statement);

/* load_from.c. `load` is set to the COPY that fills the new table, if there is one. */
extern PlannedStmt *define_from_files(PlannedStmt *plan, CopyStmt **load);
extern void load_new_table(CopyStmt *load, PlannedStmt *creation, const char *text);

/* stand_in.c: does `work` inside the hooks from `next` on, which take it for the statement of `plan`. */
extern void run_as_statement(ProcessUtility_hook_type next, void (*work) (void *), void *argument,
							 PlannedStmt *plan, const char *text, ProcessUtilityContext context,
							 QueryCompletion *completion);

#endif
