"""One table of a sync: each check takes it a step towards its source.

A table is copied in two steps, each in a transaction of its own. The first makes it ready and takes
it out of the subscription. The second publishes it and puts it in. So a crash between any two
effects on the two servers can cause another copy, but never a gap.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass

import plpy
from plpy import quote_ident, quote_literal

from pglake.backend.runtime import postgres
from pglake.backend.runtime.roles import run_as_caller
from pglake.backend.sync import alignment, custom_types, failures, obstacles, shapes
from pglake.backend.sync.alignment import Alignment
from pglake.backend.sync.comparison import Comparison
from pglake.backend.sync.failures import Failure, as_failure
from pglake.backend.sync.obstacles import obstacle
from pglake.backend.sync.publications import Publication
from pglake.backend.sync.shapes import Shape
from pglake.backend.sync.source import Source
from pglake.backend.sync.subscriptions import Subscription
from pglake.errors import LakeError

_LOCAL = """
SELECT c.oid::int8, relkind = 'r' AS is_table, rolsuper AS is_trusted,
       (SELECT min(sync) FROM pglake.synced_tables WHERE relid = c.oid AND sync <> $2) AS rival
FROM pg_class c JOIN pg_roles r ON r.oid = relowner WHERE c.oid = to_regclass($1)
"""
_SAVE = """
UPDATE pglake.synced_tables
SET (relid, shape, leftovers, doubts, settle_lsn, wants_copy, trouble, error)
    = ($3::oid, $4::json, $5::text[], $6::text[], $7::pg_lsn, $8::bool, $9, $10)
WHERE sync = $1 AND name = $2
"""
_STORED = ("relid", "shape", "leftovers", "doubts", "settle_lsn", "wants_copy", "trouble", "error")
_TRIGGERS = ("pglake_clear_for_copy", "pglake_replace_kept_row")
_ERRORS = (LakeError, plpy.SPIError)
#: A collation, or a generated column's function.
_UNDEFINED = ("42704", "42883")
COPY_AGAIN = "pglake sync --copy-again --table {}, or lake.copy_again()"


@dataclass
class Check:
    """What the tables of a sync share during one check."""

    sync: postgres.Row
    source: Source
    subscription: Subscription
    publication: Publication
    source_version: int
    #: The OIDs of the source's tables.
    published: set[int]
    states: dict[int, str]
    #: The tables here whose copies have a slot on the source.
    with_slots: set[int]
    #: Why no changes are being applied.
    stall: Failure | None


def drop_triggers(relid: int) -> None:
    sql = """SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) AS statement
             FROM pg_trigger WHERE tgrelid = $1::oid AND tgname = ANY ($2::name[])"""
    for row in postgres.rows(sql, relid, list(_TRIGGERS)):
        postgres.execute(row["statement"])


class SyncedTable:
    def __init__(self, check: Check, row: postgres.Row) -> None:
        self._check, self._saved, self.name = check, row, row["name"]
        self._row = dict(row)
        self._is_archive: bool = check.sync["keeps_deleted"]

    @property
    def _relid(self) -> int:
        return int(self._row["relid"] or 0)

    @property
    def _state(self) -> str | None:
        return self._check.states.get(self._relid)

    @property
    def _followed(self) -> postgres.Row | None:
        """Its source's "shape", and the "bounds" of that one's partitions."""
        return json.loads(self._row["shape"]) if self._row["shape"] else None

    def _save(self) -> bool:
        if has_changed := self._row != self._saved:
            postgres.rows(_SAVE, self._check.sync["name"], self.name, *map(self._row.get, _STORED))
            self._saved = dict(self._row)
        return has_changed

    def _failures(self, shape: Shape) -> list[Failure]:
        is_copying = self._state in ("i", "d", "f")
        own = failures.of_copy(self._check.subscription, self._relid) if is_copying else None
        stall = self._check.stall
        return [each for each in (own, stall and stall.is_about(shape) and stall) if each]

    def _unsubscribe(self) -> None:
        if self._state:
            self._check.subscription.remove_table(self._relid)
            del self._check.states[self._relid]
        self._row["doubts"] = []

    def _settle_later(self, leftovers: set[str], doubts: list[str]) -> None:
        if doubts or leftovers - set(self._row["leftovers"]):
            self._row["settle_lsn"] = self._check.source.mark()
        self._row |= {"leftovers": sorted(leftovers), "doubts": [*self._row["doubts"], *doubts]}

    def _has_rows(self) -> bool:
        return bool(postgres.execute(f"SELECT true FROM ONLY {self.name} LIMIT 1"))

    def _local(self) -> postgres.Row | None:
        return next(iter(postgres.rows(_LOCAL, self.name, self._check.sync["name"])), None)

    def _take_table(self, shape: Shape, local: postgres.Row | None) -> None:
        """A new one, or one that the user has made with options of their choice."""
        self._unsubscribe()
        drop_triggers(self._relid)
        self._row |= {"relid": None, "shape": None, "leftovers": []}
        if not local:
            custom_types.add_schema(shape["schema"])
            interval = self._check.sync["flush_interval"]
            self._row["relid"] = alignment.create(self.name, shape, interval)
            return
        if local["rival"] or not local["is_table"]:
            what = f'a table of sync "{local["rival"]}"' if local["rival"] else "another relation"
            raise obstacle(f"its name is taken here by {what}", "Exclude it, or free the name.")
        if not local["is_trusted"]:
            raise custom_types.untrusted("the table")
        if not self._row["wants_copy"] and self._has_rows():
            hint = f"To replace them, use {COPY_AGAIN.format(self.name)}."
            raise obstacle("the table exists here, and has rows", hint)
        self._row["relid"] = local["oid"]

    def _align(self, old: Shape, new: Shape) -> Alignment:
        """Rows that do not fit the new columns or key are about to be replaced anyway."""

        def attempt() -> Alignment:
            aligned = Alignment(self._relid, self._row["leftovers"], keeps_values=self._is_archive)
            with plpy.subtransaction():
                aligned.follow_columns(old, new)
                aligned.follow_key(new["key"])
            return aligned

        try:
            return attempt()
        except plpy.SPIError as error:
            if self._is_archive or not as_failure(error).sqlstate.startswith(("22", "23")):
                raise
        self._unsubscribe()
        run_as_caller(f"TRUNCATE ONLY {self.name}")
        return attempt()

    def _bounds(self, shape: Shape, known: dict[str, str]) -> dict[str, str]:
        """By partition, a condition on its rows."""
        if not shape["is_partitioned"]:
            return {}
        leaves = shape["leaves"]
        oids = [leaf["oid"] for id_, leaf in leaves.items() if id_ not in known]
        found = self._check.source.json(
            f"""SELECT coalesce(json_object_agg(oid, pg_get_partition_constraintdef(oid)), '{{}}')
                FROM unnest(ARRAY{oids}::oid[]) oid"""
        )
        bounds = {id_: known.get(id_) or found[str(leaf["oid"])] for id_, leaf in leaves.items()}
        return {
            id_: bound if bound and "satisfies_hash_partition" not in bound else "true"
            for id_, bound in bounds.items()
        }

    def _follow_shape(self, new: Shape) -> None:
        """The source sends no rows for a partition that is attached, detached or truncated."""
        followed = self._followed or {"shape": new, "bounds": {}}
        old, aligned = followed["shape"], self._align(followed["shape"], new)
        keeps_names = shapes.names(old["columns"]) == shapes.names(new["columns"])
        bounds = self._bounds(new, followed["bounds"] if keeps_names else {})
        changed = old["leaves"].keys() ^ new["leaves"].keys() | {*shapes.rewritten_leaves(old, new)}
        known = followed["bounds"] | bounds
        if (
            aligned.breaks_stream
            or shapes.has_new_values(old, new)
            or shapes.has_new_spellings(old, new)
        ):
            self._unsubscribe()
        doubts = {"true"} if aligned.has_retyped else {known[id_] for id_ in changed & known.keys()}
        self._settle_later(aligned.leftovers, sorted(doubts) if self._state else [])
        self._row["shape"] = json.dumps({"shape": new, "bounds": bounds})

    def _add_trigger(self, name: str, events: str, call: str) -> None:
        run_as_caller(
            f"""CREATE OR REPLACE TRIGGER {name} BEFORE {events} EXECUTE FUNCTION {call};
                ALTER TABLE {self.name} ENABLE REPLICA TRIGGER {name}"""
        )

    def _replace_kept_rows(self, key: list[str]) -> None:
        same = " AND ".join(f"kept.{name} = ($1).{name}" for name in map(quote_ident, key))
        call = f"pglake_internal.replace_kept_row({quote_literal(same)})"
        self._add_trigger(_TRIGGERS[1], f"INSERT OR UPDATE ON {self.name} FOR EACH ROW", call)

    def _subscribe(self, shape: Shape) -> None:
        drop_triggers(self._relid)
        if not self._has_rows():
            pass
        elif not self._is_archive:
            call = "pglake_internal.clear_for_copy()"
            self._add_trigger(_TRIGGERS[0], f"INSERT ON {self.name} FOR EACH STATEMENT", call)
        elif shape["key"]:
            self._replace_kept_rows(shape["key"])
        else:
            raise obstacle(
                "it must be copied again, and without a key its archived rows cannot be told apart",
                "Rename the table here. A new one is then copied beside it.",
            )
        if shape["oid"] not in self._check.published:
            self._check.publication.add(self.name)
            self._check.published.add(shape["oid"])
        self._check.subscription.add_table(self._relid)
        self._check.states[self._relid] = "i"

    def _clear_the_way(self, shape: Shape, failure: Failure) -> bool:
        """False if neither altering the table nor another copy would end the failure."""
        if failure.missing_columns:
            aligned = Alignment(self._relid, self._row["leftovers"])
            aligned.add_leftovers(failure.missing_columns)
            self._settle_later(aligned.leftovers, [])
            if aligned.breaks_stream:
                self._unsubscribe()
        elif failure.needs_dimensions:
            Alignment(self._relid, ()).allow_dimensions(failure.column)
        elif failure.is_duplicate and self._row["doubts"] and not self._is_archive:
            self._unsubscribe()
        elif failure.is_duplicate and self._is_archive and shape["key"]:
            self._replace_kept_rows(shape["key"])
        elif self._state == "f" and self._relid not in self._check.with_slots:
            self._unsubscribe()  # Postgres 15 drops the slot before it records that it is done
        else:
            return False
        return True

    def _advance(self, shape: Shape) -> None:
        was_subscribed, local, seen = bool(self._state), self._local(), self._failures(shape)
        is_other = not local or local["oid"] != self._relid
        if is_other:
            self._take_table(shape, local)
        followed = self._followed
        lacks_columns = any(failure.missing_columns for failure in seen)
        if is_altered := not followed or followed["shape"] != shape or lacks_columns:
            self._follow_shape(shape)
        if self._row["wants_copy"] or shape["oid"] not in self._check.published:
            self._unsubscribe()
        self._row |= {"wants_copy": False, "trouble": None, "error": None}
        for failure in seen:
            if self._clear_the_way(shape, failure) or failure is self._check.stall:
                continue
            if failure.sqlstate.startswith(("22", "23", "0A", "54")):
                # Postgres would read the whole table again and again.
                hint = f"Remove the cause, and use {COPY_AGAIN.format(self.name)}."
                self._stop(shape, "refused", failure.in_full(hint))
                return
            self._row |= {"trouble": "retrying", "error": failure.in_full()}
        if not (self._state or was_subscribed or is_other or (is_altered and not lacks_columns)):
            self._subscribe(shape)

    def _stop(self, shape: Shape, trouble: str, error: str) -> None:
        """The other tables go on, and the source's updates do not depend on this one."""
        if shape["oid"] in self._check.published:
            self._check.publication.remove(self.name)
            self._check.published.remove(shape["oid"])
        self._unsubscribe()
        if (local := self._local()) and local["oid"] == self._relid:
            for failure in self._failures(shape):
                if failure.missing_columns:
                    self._clear_the_way(shape, failure)
        self._row |= {"trouble": trouble, "error": error, "wants_copy": False}

    def _guarded(self, step: Callable[..., None], *arguments: object) -> LakeError | None:
        row, states = dict(self._row), dict(self._check.states)
        try:
            with plpy.subtransaction():
                step(*arguments)
        except _ERRORS as error:
            self._row, self._check.states = row, states
            return as_failure(error)
        return None

    def follow(self, shape: Shape) -> bool:
        """True if there is a next step to take at once."""
        before, followed = self._state, self._followed
        if self._row["trouble"] == "refused" and not self._row["wants_copy"]:
            self._guarded(self._stop, shape, "refused", self._row["error"])
            self._save()
            return False
        failure = self._guarded(obstacles.check_table, shape, self._check.source_version)
        if not failure and (not followed or followed["shape"]["types"] != shape["types"]):
            # Apart, since an enum's new value cannot be used before the commit.
            failure = self._guarded(custom_types.follow, shape)
        if not failure:
            failure = self._guarded(self._advance, shape)
            if failure and failure.sqlstate in _UNDEFINED:
                failure.hint = "Create it here as it is on the source."
        if failure and not failures.may_pass(failure.sqlstate):
            failure = self._guarded(self._stop, shape, "stopped", failure.in_full())
        if failure:
            self._row |= {"trouble": "retrying", "error": failure.in_full()}
        has_changed = self._save() or before != self._state
        return has_changed and not self._row["trouble"] and not self._state

    def follow_removal(self) -> None:
        """Its rows stay, and so does its place in the subscription, for the last changes."""
        if self._relid and self._local():
            error = obstacle(
                "the source has dropped or renamed it, or made it a partition",
                "Its rows are kept here. Drop the table here, or exclude it.",
            )
            self._row |= {"trouble": "gone", "error": error.in_full(), "wants_copy": True}
            self._save()
        else:
            self.forget()

    def forget(self) -> None:
        self._unsubscribe()
        drop_triggers(self._relid)
        sql = "DELETE FROM pglake.synced_tables WHERE sync = $1 AND name = $2"
        postgres.rows(sql, self._check.sync["name"], self.name)

    def _resolve(self, shape: Shape, condition: str) -> None:
        comparison = Comparison(self._check.source, self._check.subscription, shape)
        if not comparison.source_has_rows(condition):
            if self._is_archive:
                return
            # No row that the source gets after the second look can be applied before the delete.
            run_as_caller(f"LOCK ONLY {self.name} IN SHARE ROW EXCLUSIVE MODE")
            if not comparison.source_has_rows(condition):
                run_as_caller(f"DELETE FROM ONLY {self.name} WHERE {condition}")
            else:
                self._row["doubts"] = [*self._row["doubts"], condition]
            return
        found = comparison.run(condition)
        if found.changing and not (found.missing or found.extra):
            found = comparison.run(condition, only_keys=True)
        if found.missing or (found.extra and not self._is_archive):
            self._unsubscribe()

    def _settle(self, shape: Shape) -> None:
        if self._row["doubts"]:
            condition, *self._row["doubts"] = self._row["doubts"]
            self._resolve(shape, condition)
        else:
            Alignment(self._relid, self._row["leftovers"]).drop_leftovers()
            self._row["leftovers"] = []

    def is_due_to_settle(self) -> bool:
        has_work = self._row["doubts"] or self._row["leftovers"]
        is_ready = has_work and self._state == "r" and not self._row["trouble"]
        return bool(is_ready and self._check.subscription.has_applied(self._row["settle_lsn"]))

    def settle(self, shape: Shape) -> bool:
        """One step. It may wait for changes to be applied, so the transaction must hold no lock."""
        if failure := self._guarded(self._settle, shape):
            if self._row["doubts"] and failure.sqlstate[:2] in ("22", "42"):
                self._unsubscribe()  # the condition means nothing here
            else:
                self._row["error"] = failure.in_full()
        self._save()
        return not failure
