/* What the parts of COPY and of foreign tables over files share. docs/files.md has the outline. */
#ifndef PGLAKE_FILES_H
#define PGLAKE_FILES_H

#include "planner.h"

#include "commands/copy.h"
#include "storage/fd.h"

/* file_statements.c: each option's name and then its value, after `arguments`. */
extern List *with_options(List *arguments, List *options);

/* file_statements.c: what Python makes of a COPY with a file that the sidecar reads or stores. */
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

/* copy_target.c: the table of a COPY FROM, which the user may fill. */
typedef struct CopyTarget
{
	Relation	table;
	ParseState *parser;
	Node	   *filter;
	List	   *attnums;
} CopyTarget;

extern CopyTarget open_copy_target(CopyStmt *statement, const char *text);
extern CopyFromState begin_copy_from(CopyTarget *target, const char *file, copy_data_source_cb source,
									 List *columns, List *options);

/* copy_input.c, file_load.c and file_export.c: they return the number of rows. */
extern bool is_bulk_copy(CopyStmt *statement);
extern uint64 copy_in_bulk(CopyStmt *statement, const char *text);
extern uint64 copy_from_file(CopyStmt *statement, const char *text);
extern uint64 copy_to_file(CopyStmt *statement, const char *text);

/* copy_client.c. A spool is a temporary file, named by its absolute path. */
extern void invite_client(bool binary, int columns);
extern bool read_client(StringInfo into);
extern char *new_spool(File *file);
extern void check_spool(bool worked);
extern void spool_from_client(const char *path, bool binary);
extern void spool_to_client(const char *path, bool binary);
extern void start_copy_progress(Oid relid, CopyStmt *statement);

/* file_tables.c */
extern bool is_file_server(Oid server);
extern bool has_file_table(List *tables);

/* reader_next, whose errors name the file and line of a value that its type refuses. */
extern bool next_row_of_files(BatchReader *reader, TupleTableSlot *slot, List *tables, Snapshot snapshot);

#endif
