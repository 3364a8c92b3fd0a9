def test_dbt_builds_and_rebuilds_a_model_as_an_iceberg_table(db, dbt):
    db.execute(f"ALTER DATABASE {db.info.dbname} SET default_table_access_method = iceberg")
    for last in (3, 5):
        model = f"{{{{ config(materialized='table') }}}} SELECT generate_series(1, {last}) AS n"
        dbt.write("models/numbers.sql", model)
        dbt.run("run")
        assert db.execute("SELECT max(n) FROM numbers").fetchone() == (last,)
    assert db.execute("SELECT table_name FROM iceberg_tables").fetchall() == [("numbers",)]
