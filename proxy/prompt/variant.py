"""One form in which a request could go upstream. Its bytes and its cache keys both come from it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
from propcache import cached_property

from proxy.prompt.efforts import EffortChange, takes_effort_messages
from proxy.prompt.prompt import FIRST_MESSAGE, SYSTEM, Marker, Prompt, digests_of_settings
from proxy.prompt.render import (
    DROP_BLOCK_BETA,
    Parameter,
    Removed,
    Rewrite,
    can_drop_block,
    drop_block_parameter,
    render,
)
from proxy.prompt.trims import Trimmed, as_sent
from routing_rules.catalogue import Model


class Content:
    """A prompt's blocks after rewrites and trims. Variants that differ otherwise share one."""

    def __init__(self, prompt: Prompt, rewrites: Sequence[Rewrite], trimmed: Trimmed) -> None:
        self.prompt = prompt
        self.rewrites = rewrites
        self.trimmed = trimmed

    @cached_property
    def edits(self) -> list[Rewrite]:
        return as_sent(self.rewrites, self.trimmed)

    @cached_property
    def removed(self) -> Removed:
        return Removed((edit.block, edit.tokens_saved) for edit in self.edits)

    def size_at(self, block: int) -> int:
        """Estimated tokens up to and including a block."""
        size = self.prompt.sizes[block]
        return size - self.removed.through(block) if self.edits else size

    @property
    def tokens(self) -> int:
        return self.prompt.tokens - self.removed.total


class Variant(NamedTuple):
    """A request with some model, parameters, content and cache markers."""

    content: Content
    model: str
    markers: tuple[Marker, ...]
    """All that it carries, the client's own included."""
    raises_ttl: bool = False
    parameters: tuple[Parameter, ...] = ()
    """Top-level members that replace the client's."""
    efforts: tuple[EffortChange, ...] = ()
    betas: tuple[str, ...] = ()
    """Those that are added to the client's."""

    @classmethod
    def of(cls, prompt: Prompt, model: str) -> "Variant":
        """The client's own request."""
        return cls(Content(prompt, (), Trimmed(prompt, ())), model, prompt.client_markers)

    @property
    def trimmed(self) -> Trimmed:
        return self.content.trimmed

    def body(self) -> bytes:
        prompt, edits = self.content.prompt, self.content.edits
        return render(prompt, self.model, edits, self.markers, self.parameters, self.efforts)

    def accepted_by(self, model: Model | None, drop_block: bool) -> "Variant":
        """Without effort messages that the model would refuse, and with `drop_block` if asked."""
        prompt, variant = self.content.prompt, self
        if (self.efforts or self.betas) and not takes_effort_messages(prompt, model):
            variant = variant._replace(efforts=(), betas=())
        if drop_block and can_drop_block(prompt, model):
            edit = Edit(parameters=(drop_block_parameter(prompt),), betas=(DROP_BLOCK_BETA,))
            variant = edit.apply(variant)
        return variant

    def prefix_key(self, block: int) -> bytes:
        """Equal for two variants exactly when a cache entry at this block would serve both.

        Rewrites and effort messages do not count, since they are the same every time.
        """
        prompt, trimmed = self.content.prompt, self.content.trimmed
        key = trimmed.prefix_key(block) if trimmed.cuts else prompt.prefix_key(block)
        if not self.parameters or block < prompt.starts[SYSTEM]:
            return key
        level = block >= prompt.starts[FIRST_MESSAGE]
        own = digests_of_settings(self._setting, prompt.media)[level]
        return key if own == prompt.settings_digests[level] else key + own.to_bytes(8)

    @property
    def prefix_keys(self) -> Callable[[int], bytes]:
        """`prefix_key`, for a caller that asks for many."""
        is_plain = not (self.parameters or self.content.trimmed.cuts)
        return self.content.prompt.prefix_key if is_plain else self.prefix_key

    def has_keys_of(self, other: "Variant") -> bool:
        is_cut_alike = self.trimmed is other.trimmed or not (
            self.trimmed.cuts or other.trimmed.cuts
        )
        return is_cut_alike and self.parameters == other.parameters

    def caches_like(self, other: "Variant") -> bool:
        return self.markers == other.markers and self.has_keys_of(other)

    def _setting(self, name: str) -> Any:
        value = dict(self.parameters).get(name)
        return self.content.prompt.setting(name) if value is None else msgspec.json.decode(value)


class Edit(NamedTuple):
    """The difference between two variants. What it leaves unset stays as it is."""

    model: str | None = None
    markers: tuple[Marker, ...] | None = None
    raises_ttl: bool = False
    rewrites: tuple[Rewrite, ...] = ()
    trimmed: Trimmed | None = None
    parameters: tuple[Parameter, ...] = ()
    efforts: tuple[EffortChange, ...] = ()
    betas: tuple[str, ...] = ()

    def apply(self, variant: Variant) -> Variant:
        if self is NO_EDIT:
            return variant
        content = variant.content
        if self.rewrites or self.trimmed:
            rewrites = (*content.rewrites, *self.rewrites)
            content = Content(content.prompt, rewrites, self.trimmed or content.trimmed)
        return Variant(
            content,
            self.model or variant.model,
            variant.markers if self.markers is None else self.markers,
            variant.raises_ttl or self.raises_ttl,
            variant.parameters + self.parameters,
            variant.efforts + self.efforts,
            variant.betas + self.betas,
        )


NO_EDIT = Edit()
