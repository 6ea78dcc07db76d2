"""What to change next, priced from the ledger. Nothing here does I/O."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from proxy.ledger.record import SHADOW
from proxy.ledger.totals import MissTotal, Totals
from proxy.levers import REGISTERED
from proxy.reporting.display import counted, dollars
from proxy.reporting.wording import COMPACT_WINDOW
from routing_rules.loader import RuleSet
from routing_rules.schema import Rules
from routing_rules.vocabulary import BUILT_IN_RULES, CLASS_RULES, TIERS

_MIN_USD = 0.005
_MIN_SHARE = 0.002
_BARELY_ROUTED = 0.1
_MODELS_NAMED = 3

# By cause: what to call it, and what to do about it.
_MISSES = {
    "system_changed": (
        "A changing system prompt",
        "A timestamp is the usual cause. Move what changes into the newest user message, so that"
        " everything before it can be read from the cache.",
    ),
    "tools_changed": (
        "Changing tools",
        "Tools come first in the prompt, so any change rewrites the whole cache. Send the same"
        " tools in the same order, and connect MCP servers before the conversation starts.",
    ),
    "expired": (
        "Caches that expired in pauses",
        "Keep-alives stop once a return is too unlikely to pay for them, or at the limits in"
        " `cache.keepalive`. Before a long break, compact the conversation or end it.",
    ),
    "history_changed": (
        "Edits to earlier messages",
        "Everything after an edit is written to the cache again. Append to the history, and trim"
        " it rarely and in large steps.",
    ),
    "settings_changed": (
        "Changing request settings",
        "These settings are part of the cache's key. Keep them the same through a conversation.",
    ),
    "model_changed": (
        "Switching models",
        "Each model has its own cache. The gateway's own switches are already counted in the"
        " routing figure; a client's are cheapest at the start of a conversation.",
    ),
    "out_of_lookback": (
        "Turns too long for the cache's look-back",
        "The provider looks back only so far from a marker. With `cache.markers` on, the gateway"
        " bridges the gap if the client leaves a marker free.",
    ),
    "unexplained": (
        "Cache misses with no known cause",
        "Upstream did not read entries that should have been there. Check for a relay that spreads"
        " requests over workspaces, or run `tokenthrift doctor --live`.",
    ),
}
_WITHOUT_KEEPALIVES = (
    "Keep-alives are off. With `cache.keepalive.enabled: true`, the gateway keeps a cache through"
    " a pause while a return is likely to pay for it."
)
_PLACE_MATTERS = ("system_changed", "history_changed", "settings_changed")

# By lever: whether these rules leave it on. Any other lever is taken to be on.
_IS_ON: dict[str, Callable[[Rules], bool]] = {
    "cache_markers": lambda rules: rules.cache.markers,
    "cache_lifetime": lambda rules: rules.cache.keepalive.enabled or rules.cache.ttl != "client",
    "formats": lambda rules: rules.rewrites and rules.formats.enabled,
    "trimming": lambda rules: rules.rewrites and rules.trim.enabled,
    "routing": lambda rules: rules.routing.enabled,
    "effort": lambda rules: (
        (rules.routing.enabled and rules.routing.lower_effort) or any(r.effort for r in rules.rules)
    ),
}

# What a record's `rule` says when no line of a rules file chose the model.
_NOT_EDITABLE = ("", *BUILT_IN_RULES)


@dataclass(frozen=True, slots=True)
class Evidence:
    when: str
    """The period, as the end of a sentence: "in the last 7 days"."""
    totals: Totals
    misses: Sequence[MissTotal]
    would_save: Mapping[str, float]
    models: Mapping[str, Totals]
    rules: Mapping[str, Totals]
    unsplit_usd: float = 0.0
    limited: Mapping[str, Totals] = field(default_factory=dict)
    upstream_faults: Sequence[str] = ()
    cheapest_budget: tuple[int, float] | None = None
    in_force: Sequence[RuleSet] = ()
    """The gateway's rules and its keys' own. Without them, advice goes by the ledger alone."""

    def holds(self, test: Callable[[Rules], bool]) -> bool:
        """Whether it is true of any rules in force."""
        return not self.in_force or any(test(ruleset.rules) for ruleset in self.in_force)

    def uses(self, lever: str) -> bool:
        is_on = _IS_ON.get(lever, lambda _: True)
        return self.holds(lambda rules: not rules.observe and is_on(rules))

    def matters(self, usd: float) -> bool:
        return usd >= max(_MIN_USD, self.totals.actual_usd * _MIN_SHARE)


@dataclass(frozen=True, slots=True)
class Advice:
    key: str
    kind: Literal["setup", "waste", "loss", "chance", "next"]
    finding: str
    remedy: str
    """Our own words alone, with code in backticks. Names from the ledger go in `finding`."""
    usd: float = 0.0


def advise(evidence: Evidence) -> list[Advice]:
    """Faults in the set-up, then sums of money from the largest, then where to look next."""
    priced = [
        *_misses(evidence),
        *_losing_levers(evidence),
        *_shadow_calls(evidence),
        *_other_presets(evidence),
        *_context_budget(evidence),
    ]
    priced += _unsplit_text(evidence)
    return [
        *_tool_search(evidence),
        *_unpriced(evidence),
        *_stopped_levers(evidence),
        *sorted(priced, key=lambda advice: -advice.usd),
        *_next_rule(evidence),
    ]


def _tool_search(evidence: Evidence) -> Iterator[Advice]:
    if requests := evidence.totals.tool_search_off:
        yield Advice(
            "tool-search",
            "setup",
            f"Claude Code's tool search was off for {counted(requests, 'request')} {evidence.when}",
            "A custom base URL can turn it off, and every tool is then sent up front. That raises"
            " both the bill and the baseline, so the saving does not show it. Set"
            " `ENABLE_TOOL_SEARCH=true`, or start with `tokenthrift run -- claude`.",
        )


def _unpriced(evidence: Evidence) -> Iterator[Advice]:
    unpriced = {name: sums.unpriced for name, sums in evidence.models.items() if sums.unpriced}
    priced_since = {
        name: calls
        for name, calls in unpriced.items()
        if any(ruleset.catalogue.get(name) for ruleset in evidence.in_force)
    }
    if calls := sum(priced_since.values()):
        yield Advice(
            "reprice",
            "setup",
            f"{counted(calls, 'call')} went to a model before it had a price",
            "They are in no dollar figure here. `tokenthrift database reprice --rules FILE`"
            " prices them.",
        )
    if calls := evidence.totals.unpriced - calls:
        names = [name for name in unpriced if name and name not in priced_since]
        more = " and others" if len(names) > _MODELS_NAMED else ""
        which = f" ({', '.join(names[:_MODELS_NAMED])}{more})" if names else ""
        yield Advice(
            "unpriced",
            "setup",
            f"{counted(calls, 'call')} went to a model with no price{which}",
            "They are in no dollar figure here. Give the model's prices under `models` in the"
            " rules file.",
        )


def _stopped_levers(evidence: Evidence) -> Iterator[Advice]:
    for number, fault in enumerate(evidence.upstream_faults):
        yield Advice(
            f"upstream-fault-{number}",
            "setup",
            f"Upstream did not work as documented {evidence.when}: {fault}",
            "The gateway stopped relying on that at once, and tries again at growing intervals."
            " Run `tokenthrift doctor --live` to test your upstream's cache.",
        )
    for lever in REGISTERED:
        calls = evidence.limited.get(lever.name, Totals()).calls
        if calls and evidence.uses(lever.name):
            yield Advice(
                f"limit-{lever.name}",
                "loss",
                f"The loss limit held back {lever.title.lower()} on {counted(calls, 'call')}"
                f" {evidence.when}",
                "The lever had lost or bet all that it may on that traffic, so it now makes only"
                " rare tries. `tokenthrift explain` gives the figures for each call.",
            )


def _misses(evidence: Evidence) -> Iterator[Advice]:
    for cause, (subject, remedy) in _MISSES.items():
        misses = [miss for miss in evidence.misses if miss.cause == cause]
        if not evidence.matters(usd := sum(miss.usd for miss in misses)):
            continue
        if cause == "model_changed" and evidence.totals.routing_usd >= usd:
            continue  # Switches are how routing saves, and it has more than paid for them.
        if cause == "expired" and not evidence.holds(lambda rules: rules.cache.keepalive.enabled):
            remedy = _WITHOUT_KEEPALIVES
        if cause in _PLACE_MATTERS:
            dearest = max(misses, key=lambda miss: miss.usd).where
            subject += f" ({dearest}{' and elsewhere' if len(misses) > 1 else ''})"
        finding = f"{subject} cost {dollars(usd, 2)} {evidence.when}"
        yield Advice(cause, "waste", finding, remedy, usd)


def _unsplit_text(evidence: Evidence) -> Iterator[Advice]:
    if evidence.matters(usd := evidence.unsplit_usd):
        yield Advice(
            "unsplit-text",
            "chance",
            "Splitting a shared document from its changing question would have saved an estimated"
            f" {dollars(usd, 2)} {evidence.when}",
            "They were sent in one string, and the cache holds only whole blocks. Send the shared"
            " text first, in a `text` block of its own, and the question in a second block. With"
            " `cache.markers` on, the gateway then caches the first.",
            usd,
        )


def _context_budget(evidence: Evidence) -> Iterator[Advice]:
    tokens, usd = evidence.cheapest_budget or (0, 0.0)
    if evidence.matters(usd):
        yield Advice(
            "context-budget",
            "chance",
            f"Compacting at {tokens:,} tokens would have saved an estimated {dollars(usd, 2)}"
            f" {evidence.when}",
            "That is the cheapest context budget, after paying for summaries and re-reading. A"
            f" summary loses detail. In Claude Code, set `{COMPACT_WINDOW}={tokens}`.",
            usd,
        )


def _losing_levers(evidence: Evidence) -> Iterator[Advice]:
    for lever in REGISTERED:
        lost = -evidence.totals.by_lever.get(lever.name, 0.0)
        if evidence.matters(lost) and evidence.uses(lever.name):
            finding = f"{lever.title} lost {dollars(lost, 2)} {evidence.when}"
            yield Advice(lever.name, "loss", finding, lever.remedy, lost)


def _shadow_calls(evidence: Evidence) -> Iterator[Advice]:
    spent = -evidence.totals.by_lever.get(SHADOW, 0.0)
    if evidence.matters(spent) and evidence.totals.saved_usd < 0:
        yield Advice(
            SHADOW,
            "loss",
            f"Shadow calls cost {dollars(spent, 2)} {evidence.when}",
            "They pay back once a passing candidate is adopted, and become rare once the verdicts"
            " are in. To spend less, lower `shadow.share` or `shadow.max_usd_a_day`.",
            spent,
        )


def _other_presets(evidence: Evidence) -> Iterator[Advice]:
    """A bolder preset is named only if it beats the more careful ones."""
    if not evidence.holds(lambda rules: rules.observe):
        return
    best = 0.0
    for preset in ("lossless", "balanced", "aggressive"):
        usd = evidence.would_save.get(preset, 0.0)
        if not evidence.matters(usd - best):
            continue
        best = usd
        caveat = (
            "It keeps the same model and the same information."
            if preset == "lossless"
            else "The estimate assumes that the same work gets done."
        )
        yield Advice(
            preset,
            "chance",
            f"The {preset} preset would have saved {dollars(usd, 2)} {evidence.when}",
            f"That is on the calls made under `observe`. {caveat}"
            f" Switch with `tokenthrift serve --rules {preset}`.",
            usd,
        )


def _tiers_in(rules: Rules) -> dict[str, str]:
    """The tier or floor of each rule that routes, by the name that the ledger gives it."""
    if rules.observe or not rules.routing.enabled:
        return {}
    of_rules = {r.name: tier for r in reversed(rules.rules) if (tier := r.tier or r.min_tier)}
    return {**{CLASS_RULES[name]: tier for name, tier in rules.classes.items()}, **of_rules}


def _next_rule(evidence: Evidence) -> Iterator[Advice]:
    """While routing loses, the rule where it loses most. Else the dearest that it hardly helps."""
    tiers: dict[str, str] = {}
    for ruleset in reversed(evidence.in_force):
        tiers |= _tiers_in(ruleset.rules)
    rules = {
        name: sums
        for name, sums in evidence.rules.items()
        if (name in tiers if evidence.in_force else name not in _NOT_EDITABLE)
    }
    if evidence.matters(-evidence.totals.routing_usd):
        amounts = {name: -sums.routing_usd for name, sums in rules.items()}
        outcome = "lost {} by routing {}"
        remedy = (
            "If it moves work down, raise its tier under `{}`; if up, raise the tiers below it."
        )
    else:
        amounts = {
            name: sums.actual_usd
            for name, sums in rules.items()
            if sums.routing_usd < sums.actual_usd * _BARELY_ROUTED and tiers.get(name) != TIERS[0]
        }
        outcome = "spent {} {}, with little saved by routing"
        remedy = "If a cheaper model could do that work, lower its tier under `{}`."
    name = max(amounts, key=amounts.__getitem__, default="")
    if name and evidence.matters(usd := amounts[name]):
        task_class = name.removeprefix("class:")
        subject = "rule" if task_class == name else "rule for the class"
        section = "rules" if task_class == name else "classes"
        if evidence.in_force and not any(ruleset.files for ruleset in evidence.in_force):
            remedy += " Start a rules file with `tokenthrift rules init`."
        yield Advice(
            "next-rule",
            "next",
            f"The {subject} “{task_class}” {outcome.format(dollars(usd, 2), evidence.when)}",
            f"{remedy.format(section)} Price the edit first with `tokenthrift replay`.",
            usd,
        )
