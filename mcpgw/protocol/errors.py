"""The two kinds of failure: the protocol's, and the gateway's."""

from typing import Any, Literal

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002  # handshake revisions only
URL_ELICITATION_REQUIRED = -32042  # the same
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

Code = Literal[
    "DENIED_BY_POLICY",
    "INVALID_AGENT_ID",
    "FALLBACK_AGENT_NOT_IN_RULES",
    "NO_FALLBACK_CONFIGURED",
    "TOOL_NOT_FOUND",
    "INVALID_ARGUMENTS",
    "SERVER_UNAVAILABLE",
    "AUTH_REQUIRED",
    "UPSTREAM_ERROR",
    "TIMEOUT",
    "OUTCOME_UNKNOWN",
    "JOB_NOT_FOUND",
    "LIMIT_EXCEEDED",
]


class RpcError(Exception):
    """A JSON-RPC error, received or to be sent."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.message, self.data = code, message, data


class GatewayError(Exception):
    """A failure that a caller sees as `{"error": {"code", "message", **details}}`. The message says what to do next."""

    def __init__(self, code: Code, message: str, **details: Any) -> None:
        super().__init__(message)
        self.code, self.message, self.details = code, message, details

    def body(self) -> dict[str, Any]:
        return {"code": self.code, "message": self.message, **self.details}


Failure = RpcError | GatewayError
