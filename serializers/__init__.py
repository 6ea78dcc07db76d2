"""Compact JSON, TOON and the choice between them."""

from serializers.choice import Encoding, Policy, choose, looks_like_json, reencode

__all__ = ["Encoding", "Policy", "choose", "looks_like_json", "reencode"]
