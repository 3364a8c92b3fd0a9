-- NULL on main, and in work that is for main whatever pglake.branch says.
CREATE FUNCTION pglake.branch_in_use() RETURNS text
LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
REVOKE ALL ON FUNCTION pglake.branch_in_use FROM PUBLIC;
