/*
 * Utility statements other than COPY: those on tables and databases, and VACUUM.
 * May use: bridge, arrow, rows, table, workers.
 */
#ifndef PGLAKE_DDL_H
#define PGLAKE_DDL_H

#include "table/table.h"
#include "workers/workers.h"

#include "catalog/objectaccess.h"
#include "executor/execdesc.h"

/* ddl.c. The parts of a statement that creates a table with storage. For any other, `name` is NULL. */
typedef struct NewTable
{
	RangeVar   *name;
	char	  **method;
	List	  **options;
} NewTable;

extern NewTable new_table_of(Node *statement);
extern void run_ddl(ProcessUtility_hook_type next, UTILITY_PARAMETERS);

/* table_changes.c */
extern void note_table_access(ObjectAccessType access, Oid class, Oid object, int column);
extern List *tables_using_type(Oid type);
extern void settle_changes(void);

/* branch_statements.c */
extern void check_branch_targets(QueryDesc *query, int flags);
extern void note_branch_access(ObjectAccessType access, Oid class, Oid object);
extern void run_with_branch(ProcessUtility_hook_type next, UTILITY_PARAMETERS);

/* drops.c */
extern void note_drop(Oid class, Oid object);
extern void settle_drops(void);

/* extension_drop.c */
extern void drop_tables_before_catalog(DropStmt *statement);

/* foreign_keys.c */
extern void note_parent_access(ObjectAccessType access, Oid class, Oid object);

/* erasure.c */
extern void note_detaching(AlterTableStmt *alter);

/* database_commands.c */
extern void clear_databases_for(Node *statement);
extern bool commits_prepared(Node *statement);
extern void note_database_access(ObjectAccessType access, Oid class, Oid object);

/* vacuum.c */
extern void run_vacuum(ProcessUtility_hook_type next, UTILITY_PARAMETERS);

/* pg_upgrade.c */
extern void run_in_pg_upgrade(ProcessUtility_hook_type next, UTILITY_PARAMETERS);
extern void init_pg_upgrade(void);

/* schema_labels.c */
extern void init_schema_labels(void);

#endif
