"""The one kind of error that reaches a user: Postgres reports it with these very fields."""

from enum import StrEnum


class SqlState(StrEnum):
    CONNECTION_FAILURE = "08006"
    TRANSACTION_RESOLUTION_UNKNOWN = "08007"
    PROTOCOL_VIOLATION = "08P01"
    FEATURE_NOT_SUPPORTED = "0A000"
    DATA_EXCEPTION = "22000"
    NUMERIC_VALUE_OUT_OF_RANGE = "22003"
    INVALID_PARAMETER_VALUE = "22023"
    NOT_NULL_VIOLATION = "23502"
    UNIQUE_VIOLATION = "23505"
    READ_ONLY_SQL_TRANSACTION = "25006"
    DEPENDENT_OBJECTS_STILL_EXIST = "2BP01"
    INVALID_SCHEMA_NAME = "3F000"
    SERIALIZATION_FAILURE = "40001"
    INSUFFICIENT_PRIVILEGE = "42501"
    SYNTAX_ERROR = "42601"
    NAME_TOO_LONG = "42622"
    UNDEFINED_COLUMN = "42703"
    UNDEFINED_OBJECT = "42704"
    DUPLICATE_OBJECT = "42710"
    DATATYPE_MISMATCH = "42804"
    WRONG_OBJECT_TYPE = "42809"
    UNDEFINED_TABLE = "42P01"
    DUPLICATE_TABLE = "42P07"
    INVALID_TABLE_DEFINITION = "42P16"
    DISK_FULL = "53100"
    OUT_OF_MEMORY = "53200"
    PROGRAM_LIMIT_EXCEEDED = "54000"
    OBJECT_NOT_IN_PREREQUISITE_STATE = "55000"
    QUERY_CANCELED = "57014"
    IO_ERROR = "58030"
    UNDEFINED_FILE = "58P01"
    INTERNAL_ERROR = "XX000"
    DATA_CORRUPTED = "XX001"


class LakeError(Exception):
    def __init__(self, sqlstate: str, message: str, *, detail: str = "", hint: str = "") -> None:
        super().__init__(message)
        self.sqlstate = sqlstate
        self.message = message
        self.detail = detail
        self.hint = hint

    def in_full(self) -> str:
        """As a job's error is stored."""
        parts = ("", self.message), ("DETAIL: ", self.detail), ("HINT: ", self.hint)
        return "\n".join(label + text for label, text in parts if text)


def invalid(message: str, *, detail: str = "", hint: str = "") -> LakeError:
    return LakeError(SqlState.INVALID_PARAMETER_VALUE, message, detail=detail, hint=hint)


def unsupported(message: str, *, detail: str = "", hint: str = "") -> LakeError:
    return LakeError(SqlState.FEATURE_NOT_SUPPORTED, message, detail=detail, hint=hint)
