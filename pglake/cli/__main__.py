from pglake.cli.main import app

app(prog_name="pglake")
