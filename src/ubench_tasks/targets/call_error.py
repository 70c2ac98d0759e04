"""The error of a call to a server that produced no reply."""


class CallError(Exception):
    """A call failed. It becomes the error of one case, unless a retry succeeds."""

    def __init__(
        self,
        message: str,
        *,
        is_retryable: bool = False,
        was_delivered: bool = True,
        status: int = 0,
        response_text: str = "",
        retry_after_seconds: float = 0.0,
    ) -> None:
        """Create the error with `message`, and the facts that decide whether to retry.

        `is_retryable` marks a transient cause, and `was_delivered` a call that may have reached the
        server. `status` and `response_text` are those of an HTTP error response, and
        `retry_after_seconds` is the delay that it requests.
        """
        super().__init__(message)
        self.is_retryable = is_retryable
        """Whether the cause is transient."""
        self.was_delivered = was_delivered
        """Whether the server may have processed the call, so that a retry may repeat its effect."""
        self.status = status
        """The HTTP error status, or 0 if there is none."""
        self.response_text = response_text
        self.retry_after_seconds = retry_after_seconds
