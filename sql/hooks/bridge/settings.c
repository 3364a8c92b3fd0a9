/* The settings. Postgres keeps their values; Python and the sidecar act on them. */
#include "bridge/bridge.h"

#include <limits.h>

#include "access/parallel.h"
#include "utils/guc.h"
#include "utils/json.h"

/* Who is told a setting's value without asking. */
typedef enum Audience
{
	NOBODY,
	EACH_REQUEST,
	SIDECAR
} Audience;

typedef struct Setting
{
	const char *name;
	const char *description;
	GucContext	context;
	Audience	audience;
	enum
	{
		BOOLEAN, NUMBER, TEXT
	}			type;
	int			initial;
	int			least;
	int			most;
	int			unit;
	const char *initial_text;
	bool		boolean;
	int			number;
	char	   *text;
} Setting;

#define ON .type = BOOLEAN, .initial = true
#define RANGE(value, low, high) .type = NUMBER, .initial = (value), .least = (low), .most = (high)
#define AT_LEAST(value, low, in) RANGE(value, low, INT_MAX), .unit = (in)
#define STRING(value) .type = TEXT, .initial_text = (value)

static Setting settings[] = {
	{"pglake.python", "The Python that runs the sidecar.",
	PGC_POSTMASTER, NOBODY, STRING(PYTHON_PATH)},
	{"pglake.package", "The folder of the pglake package, for PL/Python.",
	PGC_POSTMASTER, NOBODY, STRING(PACKAGE_PATH)},
	{"pglake.memory_limit", "Memory for all of the sidecar's work; 0 chooses by the machine.",
	PGC_SIGHUP, SIDECAR, AT_LEAST(0, 0, GUC_UNIT_MB)},
	{"pglake.commit_id", "Names a commit to another catalog, so that repeating it changes nothing.",
	PGC_USERSET, NOBODY, STRING("")},
	{"pglake.default_flush_interval", "The flush_interval of new tables; 0 is none.",
	PGC_USERSET, NOBODY, RANGE(0, 0, 24 * 3600), .unit = GUC_UNIT_S},
	{"pglake.threads", "Threads for the sidecar's queries; 0 is one for each core.",
	PGC_SIGHUP, SIDECAR, RANGE(0, 0, 1024)},
	{"pglake.small_table_rows", "Postgres itself runs queries of tables with no more rows than this; 0 is never.",
	PGC_USERSET, EACH_REQUEST, RANGE(1000, 0, 100000)},
	{"pglake.max_job_workers", "The most background jobs that run at once; 0 stops them.",
	PGC_SIGHUP, NOBODY, RANGE(3, 0, 1024)},

	{"pg_lake_engine.max_cache_size", "Disk space for the sidecar's caches.",
	PGC_SIGHUP, SIDECAR, AT_LEAST(20 * 1024, 0, GUC_UNIT_MB)},
	{"pg_lake_engine.orphaned_file_retention_period", "How long a file outlives its last use.",
	PGC_SUSET, EACH_REQUEST, AT_LEAST(10 * 24 * 3600, 0, GUC_UNIT_S)},

	{"pg_lake_iceberg.default_location_prefix", "Where new Iceberg tables are stored.",
	PGC_SUSET, NOBODY, STRING("")},
	{"pg_lake_iceberg.object_store_catalog_location_prefix", "Where object-store catalogs are.",
	PGC_SUSET, NOBODY, STRING("")},
	{"pg_lake_iceberg.default_compatibility_mode", "The compatibility_mode of new tables.",
	PGC_USERSET, NOBODY, STRING("auto")},
	{"pg_lake_iceberg.max_snapshot_age", "How long a replaced snapshot is kept.",
	PGC_SUSET, EACH_REQUEST, AT_LEAST(5 * 24 * 3600, 0, GUC_UNIT_S)},
	{"pg_lake_iceberg.autovacuum", "Maintains Iceberg tables in the background.",
	PGC_SIGHUP, NOBODY, ON},
	{"pg_lake_iceberg.autovacuum_naptime", "The pause between rounds of maintenance.",
	PGC_SIGHUP, NOBODY, RANGE(600, 1, INT_MAX / 1000), .unit = GUC_UNIT_S},
	{"pg_lake_iceberg.log_autovacuum_min_duration", "Logs maintenance that takes this long; -1 is never.",
	PGC_SIGHUP, NOBODY, AT_LEAST(600000, -1, GUC_UNIT_MS)},
	{"pg_lake_iceberg.enable_manifest_merge_on_write", "Merges small manifests at commit.",
	PGC_USERSET, EACH_REQUEST, ON},
	{"pg_lake_iceberg.manifest_min_count_to_merge", "The fewest manifests worth merging.",
	PGC_USERSET, EACH_REQUEST, AT_LEAST(100, 2, 0)},
	{"pg_lake_iceberg.target_manifest_size_kb", "The size of a merged manifest.",
	PGC_USERSET, EACH_REQUEST, AT_LEAST(8192, 1, GUC_UNIT_KB)},

	{"pg_lake_table.target_file_size_mb", "The size of a data file.",
	PGC_USERSET, EACH_REQUEST, AT_LEAST(512, 1, GUC_UNIT_MB)},
	{"pg_lake_table.target_row_group_size_mb", "The largest size of a row group.",
	PGC_USERSET, EACH_REQUEST, AT_LEAST(128, 1, GUC_UNIT_MB)},
	{"pg_lake_table.default_parquet_version", "The format of Parquet pages: v1 or v2.",
	PGC_USERSET, EACH_REQUEST, STRING("v1")},
	{"pg_lake_table.copy_on_write_threshold", "The deleted percentage at which a file is rewritten.",
	PGC_USERSET, EACH_REQUEST, RANGE(20, 0, 100)},
	{"pg_lake_table.copy_on_write_max_delete_rows", "The most position deletes in one commit.",
	PGC_USERSET, EACH_REQUEST, AT_LEAST(10000000, -1, 0)},
	{"pg_lake_table.vacuum_compact_min_input_files", "The fewest small files worth compacting.",
	PGC_USERSET, EACH_REQUEST, AT_LEAST(5, 1, 0)},
	{"pg_lake_table.max_compactions_per_vacuum", "The most rounds of compaction for one table.",
	PGC_USERSET, NOBODY, AT_LEAST(100, 0, 0)},
	{"pg_lake_table.max_file_removals_per_vacuum", "The most files deleted for one table.",
	PGC_USERSET, NOBODY, AT_LEAST(100000, 0, 0)},
	{"pg_lake_table.enable_data_file_pruning", "Skips files by their column bounds.",
	PGC_USERSET, EACH_REQUEST, ON},
	{"pg_lake_table.enable_partition_pruning", "Skips files by their partition values.",
	PGC_USERSET, EACH_REQUEST, ON},
	{"pg_lake_table.enable_full_query_pushdown", "Runs joins and aggregates in the sidecar.",
	PGC_USERSET, EACH_REQUEST, ON},
	{"pg_lake_table.enable_insert_select_pushdown", "Runs whole writes in the sidecar.",
	PGC_USERSET, EACH_REQUEST, ON},
};

/* Scripts that were written for pg_lake may set these. Any other name is a mistake. */
static const char *const ignored[] = {
	"pg_lake.stage_location",
	"pg_lake_engine.enable_cache_manager", "pg_lake_engine.host",
	"pg_lake_engine.max_parallel_file_uploads", "pg_lake_engine.vacuum_file_remove_max_retries",
	"pg_lake_iceberg.default_catalog", "pg_lake_iceberg.enable_object_store_catalog",
	"pg_lake_iceberg.object_store_catalog_max_age", "pg_lake_iceberg.rest_catalog_auth_type",
	"pg_lake_iceberg.rest_catalog_client_id", "pg_lake_iceberg.rest_catalog_client_secret",
	"pg_lake_iceberg.rest_catalog_enable_vended_credentials", "pg_lake_iceberg.rest_catalog_host",
	"pg_lake_iceberg.rest_catalog_oauth_host_path", "pg_lake_iceberg.rest_catalog_scope",
	"pg_lake_iceberg.unsupported_numeric_as_double",
	"pg_lake_table.defer_drop_file_cleanup", "pg_lake_table.enable_delete_file_function",
	"pg_lake_table.enable_partitioned_write_pushdown", "pg_lake_table.enable_strict_pushdown",
	"pg_lake_table.max_open_files_for_partitioned_write",
	"pg_lake_table.unbounded_numeric_default_precision", "pg_lake_table.unbounded_numeric_default_scale",
};
static char *ignored_values[lengthof(ignored)];

static bool
mention_ignored(char **value, void **extra, GucSource source)
{
	if (source >= PGC_S_INTERACTIVE && !IsParallelWorker())
		ereport(NOTICE, errmsg("this setting of pg_lake has no effect in pglake"));
	return true;
}

int
number_setting(const char *name)
{
	return atoi(GetConfigOption(name, false, false));
}

bool
is_enabled(const char *name)
{
	return strcmp(GetConfigOption(name, false, false), "on") == 0;
}

static char *
values_for(Audience audience)
{
	StringInfoData json;

	initStringInfo(&json);
	for (Setting *setting = settings; setting < settings + lengthof(settings); setting++)
	{
		if (setting->audience != audience)
			continue;
		appendStringInfo(&json, "%c\"%s\":", json.len ? ',' : '{', setting->name);
		escape_json(&json, GetConfigOption(setting->name, false, false));
	}
	appendStringInfoChar(&json, '}');
	return json.data;
}

char *
request_settings(void)
{
	return values_for(EACH_REQUEST);
}

char *
sidecar_settings(void)
{
	return values_for(SIDECAR);
}

void
init_settings(void)
{
	ListCell   *prefix;

	for (Setting *s = settings; s < settings + lengthof(settings); s++)
	{
		if (s->type == BOOLEAN)
			DefineCustomBoolVariable(s->name, s->description, NULL, &s->boolean, s->initial,
									 s->context, 0, NULL, NULL, NULL);
		else if (s->type == NUMBER)
			DefineCustomIntVariable(s->name, s->description, NULL, &s->number, s->initial,
									s->least, s->most, s->context, s->unit, NULL, NULL, NULL);
		else
			DefineCustomStringVariable(s->name, s->description, NULL, &s->text, s->initial_text,
									   s->context, 0, NULL, NULL, NULL);
	}
	for (size_t i = 0; i < lengthof(ignored); i++)
		DefineCustomStringVariable(ignored[i], "Has no effect.", NULL, &ignored_values[i], "", PGC_USERSET,
								   GUC_NO_SHOW_ALL | GUC_SUPERUSER_ONLY, mention_ignored, NULL, NULL);
	foreach(prefix, list_make5("pglake", "pg_lake", "pg_lake_engine", "pg_lake_iceberg", "pg_lake_table"))
		MarkGUCPrefixReserved(lfirst(prefix));
}
