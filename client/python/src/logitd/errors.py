"""The exceptions that logitd raises."""

from __future__ import annotations

from typing import Any

import grpc

from logitd.results import Status

_CAUSES = {
    Status.INVALID: "an invalid value",
    Status.NAN: "NaN among its scores",
    Status.EMPTY: "no allowed token",
}
ROWS_SHOWN = 5


class Error(Exception):
    """The base of every logitd exception."""


class InvalidArgumentError(Error, ValueError):
    """The call is malformed, or a request-wide value is invalid. The message names the argument."""


class NotBuiltError(Error, RuntimeError):
    """This installation lacks the native code that `Local` needs."""


class RpcError(Error):
    """The server could not be reached or could not serve the call.

    `code` is the name of the gRPC status, such as "UNAVAILABLE" or "DEADLINE_EXCEEDED".
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return f"{self.code}: {self.args[1]}"


def error_for(code: int, message: str) -> Error:
    """The exception for a gRPC status."""
    if code == grpc.StatusCode.INVALID_ARGUMENT.value[0]:
        return InvalidArgumentError(message)
    names = {status.value[0]: status.name for status in grpc.StatusCode}
    return RpcError(names.get(code, "UNKNOWN"), message)


class RowError(Error):
    """Some rows failed, and the others were served.

    `rows` and `statuses` list the failures, `reasons` names the invalid values of the first of
    them, and `result` is what errors="return" would have given.
    """

    def __init__(
        self, rows: list[int], statuses: list[Status], reasons: dict[int, str], result: Any
    ) -> None:
        super().__init__(rows, statuses, reasons, result)
        self.rows = rows
        self.statuses = statuses
        self.reasons = reasons
        self.result = result

    def __str__(self) -> str:
        shown = [
            f"row {row} is {status.name} ({self.reasons.get(row) or _CAUSES[status]})"
            for row, status in zip(self.rows[:ROWS_SHOWN], self.statuses, strict=False)
        ]
        if len(self.rows) > ROWS_SHOWN:
            shown.append(f"{len(self.rows) - ROWS_SHOWN} more rows failed")
        return "; ".join(shown)
