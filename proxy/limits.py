"""Size limits and time-outs. docs/deployment.md lists them all."""

from dataclasses import dataclass

MAX_BODY_BYTES = 128 * 2**20
"""The provider's limit on a request. It also bounds a whole reply, and one event of a stream."""
FIRST_EVENT_SECONDS = 15
"""How long a silent stream is held back, to see whether it opens with an outage."""


@dataclass(frozen=True, slots=True)
class Timeouts:
    """The gateway's time-outs, in seconds."""

    client: float = 120
    """Longer than load balancers and HTTP clients keep an idle connection, so they close first."""
    upstream: float = 3600
    """The provider allows an unstreamed request about an hour."""
    stream: float = 600
    """Twice the silence after which the provider's SDK gives up."""
    drain: float = 30
    ping: float = 10
    """The silence after which a client's stream gets a ping."""


DEFAULT_TIMEOUTS = Timeouts()
