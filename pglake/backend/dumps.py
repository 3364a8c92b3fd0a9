"""Whether this session is that of a dump, or of its restore.

Postgres does not know. But each begins with a run of SET commands that nothing else sends.
"""

from pglake.backend import postgres

_BOTH = ["statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout", "row_security"]
_ARE_SET = """
SELECT bool_and(source = 'session') FROM pg_settings WHERE name = ANY ($1::text[])
"""


def _has_set(switched_off: str, *others: str) -> bool:
    # The first test spares nearly every session the second, which is slow.
    names = [switched_off, *others, *_BOTH]
    return postgres.setting(switched_off) == "off" and bool(postgres.value(_ARE_SET, names))


def is_dump() -> bool:
    is_set_up = _has_set("synchronize_seqscans", "extra_float_digits")
    return is_set_up and postgres.setting("transaction_read_only") == "on"


def is_restore() -> bool:
    return _has_set("check_function_bodies", "xmloption")


def is_parallel_restore() -> bool:
    """It truncates each table that it has created."""
    return postgres.setting("application_name") == "pg_restore" and is_restore()
