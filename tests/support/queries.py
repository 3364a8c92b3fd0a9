"""What a connection returns, in a form that is easy to compare."""


def column(db, query, *params):
    return [row[0] for row in db.execute(query, params or None)]


def sorted_column(db, query):
    return sorted(column(db, query))


def rows(db, query):
    return db.execute(query).fetchall()


def texts(db, table):
    """Each row as Postgres prints it, which tells 1.5 from 1.50."""
    return sorted_column(db, f"SELECT whole::text FROM {table} whole")


def column_types(db, table):
    sql = """SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
             WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum"""
    return dict(db.execute(sql, [table]))


def messages(db):
    """A list that gathers the connection's notices."""
    gathered = []
    db.add_notice_handler(lambda notice: gathered.append(notice.message_primary))
    return gathered
