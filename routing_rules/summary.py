"""The effective rules in a few lines of plain text."""

from collections.abc import Mapping

import msgspec

from routing_rules.budgets import Limit
from routing_rules.errors import printable
from routing_rules.loader import RuleSet
from routing_rules.schema import Cache, Formats, Rule, Rules, Shadow, When
from routing_rules.vocabulary import TIERS


def summarize(rule_set: RuleSet) -> str:
    lines = [f"{rule_set.name} is valid (revision {rule_set.revision})", ""]
    for title, rows in sections_of(rule_set).items():
        lines += [f"{'' if at else title:<9}{row}" for at, row in enumerate(rows)]
    return "\n".join(map(printable, lines))


def sections_of(rule_set: RuleSet) -> dict[str, list[str]]:
    rules, catalogue = rule_set.rules, rule_set.catalogue
    if rules.observe:
        sections = {"Observe": ["traffic is metered, and no new change is made"]}
    else:
        sections = {
            "Routing": _routing(rules),
            "Rules": [_rule(rule) for rule in rules.rules],
            "Cache": _cache(rules.cache),
            "Formats": _formats(rules.formats),
        }
    sections["Shadow"] = _shadow(rules.shadow)
    sections["Aliases"] = [f"{glob} -> {tier}" for glob, tier in rules.aliases.items()]
    sections["Upstream"] = [
        f"{glob} -> {', then '.join(entries)}" for glob, entries in rules.upstreams.items()
    ]
    limits: dict[str, Mapping[str, Limit]] = {
        "Budgets": rules.budgets,
        "Rates": rules.rate_limits,
        "Gates": rules.gates,
    }
    for title, named in limits.items():
        sections[title] = [f"{name}: {_limit(limit)}" for name, limit in named.items()]
    sections["Models"] = [
        f"{len(catalogue.ids)} in the catalogue of {catalogue.as_of}",
        *(
            f"{model_id}: ${prices.input * 1e6:g} in, ${prices.output * 1e6:g} out, "
            f"${prices.cache_read * 1e6:g} cache read, per million tokens"
            for model_id in rules.models
            if (model := catalogue.get(model_id)) and (prices := model.prices)
        ),
    ]
    return sections


def _routing(rules: Rules) -> list[str]:
    if not rules.routing.enabled:
        return [f"off; `auto` gets {rules.routing.auto_baseline}"]
    width = max(map(len, rules.tiers.values()))
    tiers = [
        f"{tier:<8}{rules.tiers[tier]:<{width}}  "
        + (", ".join(name for name, chosen in rules.classes.items() if chosen == tier) or "-")
        for tier in TIERS
    ]
    return [
        *tiers,
        f"overrides such as +opus {'on' if rules.routing.overrides else 'off'}",
        f"lower effort for easy turns {'on' if rules.routing.lower_effort else 'off'}",
    ]


def _rule(rule: Rule) -> str:
    return f"{rule.name}: {conditions_of(rule.when)} -> {outcome_of(rule)}"


def conditions_of(when: When) -> str:
    conditions = []
    for key, value in msgspec.to_builtins(when).items():
        if isinstance(value, dict):
            conditions += [f"{key} {name} {' or '.join(globs)}" for name, globs in value.items()]
        elif value:
            conditions.append(f"{key} {value if isinstance(value, int) else ' or '.join(value)}")
    return "; ".join(conditions) or "always"


def outcome_of(rule: Rule) -> str:
    outcomes = (
        rule.tier,
        rule.min_tier and f"at least {rule.min_tier}",
        rule.effort and f"effort {rule.effort}",
    )
    return ", ".join(filter(None, outcomes))


def _limit(limit: Limit) -> str:
    settings = msgspec.structs.asdict(limit)
    if settings.get("cap_usd") is None:
        settings.pop("cap_tier", None)
    return "; ".join(
        f"{key} {' or '.join(value) if isinstance(value, tuple) else value}"
        for key, value in settings.items()
        if value or (key, value) in (("warn_usd", 0), ("cap_usd", 0), ("stop_usd", 0))
    )


def _cache(cache: Cache) -> list[str]:
    keepalive = cache.keepalive
    limits = f"at most {keepalive.max_count} calls and ${keepalive.max_usd:.2f} a pause"
    return [
        f"markers {'on' if cache.markers else 'off'}, ttl {cache.ttl}",
        f"keep-alive {keepalive.policy}, {limits}" if keepalive.enabled else "keep-alive off",
    ]


def _shadow(shadow: Shadow) -> list[str]:
    if not shadow.share:
        return ["off, so `promote` does nothing: set `share`"] if shadow.promote else []
    return [
        f"{shadow.share * 100:g}% of requests, at most ${shadow.max_usd_a_day:.2f} a day",
        f"margin {shadow.margin:g}, promote {'on' if shadow.promote else 'off'}",
    ]


def _formats(formats: Formats) -> list[str]:
    if not formats.enabled:
        return ["no new rewrites"]
    return [
        f"compact JSON, or TOON from {formats.toon_min_rows} rows"
        f" where it saves {formats.toon_min_saving:.0%} more",
        *(["also in user text"] if formats.user_text else []),
        *(f"{glob} -> {chosen}" for glob, chosen in formats.tools.items()),
    ]
