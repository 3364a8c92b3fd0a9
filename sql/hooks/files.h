/* What the parts of COPY and of foreign tables over files share. docs/files.md has the outline. */
#ifndef PGLAKE_FILES_H
#define PGLAKE_FILES_H

#include "planner.h"

/* file_statements.c: each option's name and then its value, after `arguments`. */
extern List *with_options(List *arguments, List *options);
extern List *options_named(List *options, List *names);

/* file_load.c and file_export.c: they return the number of rows. */
extern uint64 copy_from_file(CopyStmt *statement, const char *text);
extern uint64 copy_to_file(CopyStmt *statement, const char *text);

/* file_transfer.c. A spool is a temporary file, named by its absolute path. */
extern char *new_spool(File *file);
extern char *json_string(const char *text);
extern void spool_from_client(const char *path, bool binary);
extern void spool_to_client(const char *path, bool binary);
extern void start_copy_progress(Oid relid, int command, bool is_file);

/* file_tables.c */
extern bool is_file_server(Oid server);
extern bool has_file_table(List *tables);

/* reader_next, whose errors name the file and line of a value that its type refuses. */
extern bool next_row_of_files(BatchReader *reader, TupleTableSlot *slot, List *tables, Snapshot snapshot);

#endif
