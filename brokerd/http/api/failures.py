"""Errors as the API answers them."""

from typing import Any

from brokerd_protocol import errors

_STATUSES: dict[type[errors.BrokerError], int] = {
    errors.LoginFailed: 401,
    errors.PermissionDenied: 403,
    errors.UnknownObject: 404,
    errors.UnknownService: 404,
    errors.QueueDisabled: 409,
    errors.TransactionKilled: 409,
    errors.TransactionTimeout: 409,
    errors.Deadlock: 409,
    errors.MessageTooLarge: 413,
    errors.TransactionTooLarge: 413,
    errors.TooManyTransactions: 429,
    errors.InternalError: 500,
    errors.DialogError: 502,
    errors.RequestTimeout: 504,
}


class Failure(Exception):
    """An error, with another status than its usual one or with more to tell."""

    def __init__(self, error: errors.BrokerError, status: int = 0, **details: object) -> None:
        self.status = status or _STATUSES.get(type(error), 503 if error.retryable else 400)
        self.answer: dict[str, Any] = {
            "error": str(error),
            "name": type(error).__name__,
            "number": error.number,
            "retryable": error.retryable,
            **details,
        }
