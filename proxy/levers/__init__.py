"""The levers. Each is one module, and one entry in `REGISTERED`."""

from proxy.levers.cache_lifetime import CacheLifetime
from proxy.levers.cache_markers import CacheMarkers
from proxy.levers.effort import LowerEffort
from proxy.levers.formats import Formats
from proxy.levers.routing import Routing
from proxy.levers.trimming import Trimming
from proxy.planning.planner import Lever

REGISTERED: list[Lever] = [
    CacheMarkers(),
    CacheLifetime(),
    Formats(),
    Trimming(),
    LowerEffort(),
    Routing(),
]
"""In the order that savings are split: each lever is priced with those before it applied."""
