"""Keeping the gateway's second try from doubling the load on a provider that is in trouble."""

from lru import LRU

from proxy.planning.plan import Plan

IN_A_ROW = 3
"""Fewer are a blip, and not worth the caches that a change of model loses."""
COOLDOWN_SECONDS = 60
RETRY_SECONDS = 600
"""How long a client may go on repeating one request."""


class OverloadTracker:
    """Recent overloads of the models that requests were routed to."""

    def __init__(self) -> None:
        self._streaks: LRU[tuple[str, str], tuple[int, float]] = LRU(2_000)
        self._tried_twice: LRU[tuple[str, bytes], float] = LRU(2_000)

    def rule_out(self, routed: Plan) -> bool:
        """Whether to go straight to the requested model."""
        if not self._streaks and not self._tried_twice:
            return False
        now = routed.context.now
        count, latest = self._streaks.get(_model(routed), (0, 0.0))
        is_cooling_down = count >= IN_A_ROW and now < latest + COOLDOWN_SECONDS
        return is_cooling_down or now < self._tried_twice.get(_request(routed), 0.0)

    def note(self, routed: Plan, is_overloaded: bool) -> None:
        key = _model(routed)
        if is_overloaded:
            self._streaks[key] = self._streaks.get(key, (0, 0.0))[0] + 1, routed.context.now
        else:
            self._streaks.pop(key, None)

    def failed_twice(self, routed: Plan) -> None:
        """The client will repeat this request, and each repeat gets one call."""
        self._tried_twice[_request(routed)] = routed.context.now + RETRY_SECONDS


def _model(plan: Plan) -> tuple[str, str]:
    return plan.context.tenant.id, plan.variant.model


def _request(plan: Plan) -> tuple[str, bytes]:
    prompt = plan.context.prompt
    return plan.context.tenant.id, prompt.prefix_key(len(prompt.blocks) - 1)
