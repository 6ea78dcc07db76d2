"""What each call was, and what it cost."""

from dataclasses import dataclass, field

from proxy.http import Headers
from proxy.simulator.models import Model, Models
from proxy.simulator.wire import Json

_LONG_PROMPT_TOKENS = 100_000
_USD_PER_WEB_SEARCH = 0.01


@dataclass(slots=True)
class Call:
    """One request to any endpoint. It is kept up to date while its reply streams."""

    time: float
    target: str
    credential: str | None
    headers: Headers
    body: bytes | None
    """None when the simulator keeps no bodies."""
    model: str | None = None
    status: int | None = None
    """None until the reply's headers have been sent."""
    error: str | None = None
    usage: Json = field(default_factory=dict)
    usd: float = 0.0
    client_left: bool = False
    is_batch: bool = False


def price(usage: Json, model: Model, models: Models) -> float:
    tokens_usd = sum(
        _price_tokens(part, models.find(part["model"]) if part.get("model") else model)
        for part in usage.get("iterations") or [usage]
    )
    if usage.get("speed") == "fast":
        tokens_usd *= 2
    if usage.get("service_tier") == "batch":
        tokens_usd *= 0.5
    if usage.get("inference_geo") == "us":
        tokens_usd *= 1.1
    searches: int = (usage.get("server_tool_use") or {}).get("web_search_requests", 0)
    return tokens_usd + searches * _USD_PER_WEB_SEARCH


def _price_tokens(usage: Json, model: Model) -> float:
    plain: int = usage.get("input_tokens") or 0
    read: int = usage.get("cache_read_input_tokens") or 0
    written: int = usage.get("cache_creation_input_tokens") or 0
    output: int = usage.get("output_tokens") or 0
    # Writes that the split leaves out come from server tools, which write for five minutes.
    for_an_hour: int = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens", 0)
    prices = model.prices
    if model.long_prompt_prices and plain + read + written > _LONG_PROMPT_TOKENS:
        prices = model.long_prompt_prices
    as_input = plain + 1.25 * (written - for_an_hour) + 2 * for_an_hour
    return (as_input * prices.input + read * prices.read + output * prices.output) / 1e6
