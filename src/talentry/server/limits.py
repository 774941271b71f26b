"""The server's resource limits."""

from dataclasses import astuple, dataclass

from talentry.errors import DefinitionError


@dataclass(frozen=True)
class Limits:
    """The limits on a server's requests, runs and streams.

    Args:
        request_bytes: The size of one request's body.
        runs: How many runs may be under way at once.
        runs_per_caller: The same for one caller, unless that is an operator.
        streams_per_caller: How many event streams one caller may have open, unless that is an operator.
        grace_seconds: How long a shutdown, or a client that has left, waits for a write that is under way.
    """

    request_bytes: int = 16 * 2**20
    runs: int = 1000
    runs_per_caller: int = 100
    streams_per_caller: int = 200
    grace_seconds: float = 30

    def __post_init__(self) -> None:
        if not all(limit > 0 for limit in astuple(self)):
            raise DefinitionError("Each of the server's limits has to be above 0.")
