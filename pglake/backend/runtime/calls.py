"""The call from C that is in progress."""


class Call:
    #: The OID of the role that the work is done for.
    user = 0
    #: Changes whenever a relation's definition may have.
    generation = 0
    #: In parallel mode, and this version of Postgres has no subtransactions there.
    is_parallel = False
    #: The session is on a branch, or its transaction has written on one.
    uses_branches = False


call = Call()


class Json(str):
    """An answer that is JSON already."""
