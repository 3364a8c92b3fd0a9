-- Only the package is loaded: the rest of its environment may be for another Python version.
CREATE FUNCTION pglake.load_package() RETURNS void LANGUAGE plpython3u STABLE AS $$
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

folder = plpy.execute("SELECT pg_catalog.current_setting('pglake.package') AS path")[0]["path"]
spec = PathFinder.find_spec("pglake", [folder.rstrip("/").rpartition("/")[0]])
if spec is None:
    plpy.error(f'the pglake package is not at "{folder}"', hint="Check the setting pglake.package.")
sys.modules["pglake"] = module_from_spec(spec)
spec.loader.exec_module(sys.modules["pglake"])

from pglake.backend.dispatch import dispatch

GD["pglake"] = dispatch
$$;

-- Any user may have plans printed, and those of a hook hold its parameters, secrets included.
-- Being stable, this one runs its SQL under the snapshot of the calling statement.
CREATE FUNCTION pglake.read_hook(name text, caller oid, generation bigint, arguments text[])
RETURNS text[] LANGUAGE plpython3u STABLE
SET search_path = pg_catalog, pg_temp SET debug_print_plan = off AS $$
if "pglake" not in GD:
    plpy.execute("SELECT pglake.load_package()")
return GD["pglake"](name, caller, generation, arguments)
$$;

CREATE FUNCTION pglake.write_hook(name text, caller oid, generation bigint, arguments text[])
RETURNS text[] LANGUAGE plpython3u VOLATILE
SET search_path = pg_catalog, pg_temp SET debug_print_plan = off AS $$
if "pglake" not in GD:
    plpy.execute("SELECT pglake.load_package()")
return GD["pglake"](name, caller, generation, arguments)
$$;

CREATE FUNCTION pglake.request(members text, writes boolean) RETURNS text
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'request_sidecar';

CREATE FUNCTION pglake.library_version() RETURNS text
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME';

CREATE FUNCTION pglake.read_latest() RETURNS void
LANGUAGE c STABLE AS 'MODULE_PATHNAME';

CREATE FUNCTION pglake.execute_latest(statement text, arguments text[], locked boolean) RETURNS text
LANGUAGE c STRICT AS 'MODULE_PATHNAME';

CREATE FUNCTION pglake.run_as(role oid, statement text, arguments text[], settings text[]) RETURNS text[]
LANGUAGE c STRICT AS 'MODULE_PATHNAME';

CREATE FUNCTION pglake.lock_for_removal(relid oid) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sql_lock_for_removal';

CREATE FUNCTION pglake.lock_pointer(relid oid) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sql_lock_pointer';

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA pglake FROM PUBLIC;
