DROP FUNCTION lake.create_rollup;
CREATE FUNCTION lake.create_rollup(
    name text, query text, pipeline text = NULL, every interval = '10s',
    search_path text = current_setting('search_path'), access_method text = 'heap')
RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'call_python';
