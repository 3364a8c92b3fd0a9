"""From an analysed Postgres query to DuckDB SQL that gives the same answer."""
