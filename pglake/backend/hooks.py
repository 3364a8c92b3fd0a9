"""The functions that C and the sidecar can call, by name."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

#: A hook gets its arguments as text. Its results reach C as text; None is no results at all.
Hook = Callable[..., Iterable[object] | None]
AnyHook = TypeVar("AnyHook", bound=Hook)
Question = TypeVar("Question", bound=Callable[..., Any])

HOOKS: dict[str, Hook] = {}
QUESTIONS: dict[str, Callable[..., Any]] = {}


class Call:
    """What C says of the call in progress."""

    #: The OID of the role that the work is done for.
    user = 0
    #: Changes whenever a relation's definition may have.
    generation = 0


call = Call()


class Json(str):
    """An answer that is JSON already."""


def hook(function: AnyHook) -> AnyHook:
    HOOKS[function.__name__] = function
    return function


def sql_function(name: str) -> Callable[[AnyHook], AnyHook]:
    """The body of the SQL function `schema.name` that is declared with the symbol `call_python`."""

    def register(function: AnyHook) -> AnyHook:
        HOOKS[name] = function
        return function

    return register


def question(function: Question) -> Question:
    """Answers the sidecar, which passes JSON values and gets one back."""
    QUESTIONS[function.__name__] = function
    return function
