"""Tells what kind of task a person asked for, and the lowest tier that may serve it."""

from routing_rules.classifier.classification import Classification, classify
from routing_rules.classifier.proposals import proposed_work
from routing_rules.classifier.setting import Setting
from routing_rules.classifier.tiers import Verdict, lowest_tier
from routing_rules.classifier.typed import typed_text
from routing_rules.classifier.weights import Weights, WeightsError, load_weights

__all__ = [
    "Classification",
    "Setting",
    "Verdict",
    "Weights",
    "WeightsError",
    "classify",
    "load_weights",
    "lowest_tier",
    "proposed_work",
    "typed_text",
]
