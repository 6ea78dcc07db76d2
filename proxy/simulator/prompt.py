"""Lays a request out as the cache sees it: tools, system, messages, and the settings between."""

from itertools import accumulate, pairwise
from operator import attrgetter

from xxhash import xxh3_64_intdigest, xxh3_128_intdigest

from proxy.simulator.assumptions import Assumptions
from proxy.simulator.blocks import Block, digest, read_marker
from proxy.simulator.request import ParsedRequest
from proxy.simulator.wire import Refusal, compact

MAX_MARKERS = 4

_KEY_BYTES = 8
_WEB_TOOLS = ("web_search_", "web_fetch_")


class Prompt:
    def __init__(
        self, request: ParsedRequest, messages: list[Block], owner: str, assumptions: Assumptions
    ) -> None:
        loaded = [tool for tool in request.conversation.tools if tool.markable]
        # Toggling a web tool costs the system's cache and spares the tools', so they go between.
        web = [tool for tool in loaded if tool.type.startswith(_WEB_TOOLS)]
        tools = [tool for tool in loaded if not tool.type.startswith(_WEB_TOOLS)]
        self.blocks = [*tools, *web, *request.conversation.system, *messages]
        self._system_start = len(tools)
        self._messages_start = len(self.blocks) - len(messages)
        self._seeds = _level_seeds(request, messages, owner, assumptions)

        keys = [block.key for block in self.blocks]
        if not assumptions.string_and_block_share_a_key:
            keys = [b.key[::-1] if b.from_string else b.key for b in self.blocks]
        self._keys = memoryview(b"".join(keys))

        hidden = _hidden_tool_tokens(request, assumptions)
        sizes = [block.tokens for block in self.blocks]
        if sizes:
            sizes[min(self._system_start, len(sizes) - 1)] += hidden
        self.ends = list(accumulate(sizes))
        """The number of tokens up to and including each block."""
        self.tokens = self.ends[-1] if self.ends else 0
        self.markers = _markers(request, self.blocks)
        """Block index and lifetime, in prompt order."""
        _check_images(request, messages)

    def rescale(self, factor: float) -> None:
        if factor != 1 and self.ends:
            self.ends = [round(end * factor) for end in self.ends]
            self.tokens = self.ends[-1]

    def key(self, index: int) -> int:
        """Identifies the prefix that ends with this block."""
        level = (index >= self._system_start) + (index >= self._messages_start)
        return xxh3_128_intdigest(self._keys[: (index + 1) * _KEY_BYTES], self._seeds[level])


def _hidden_tool_tokens(request: ParsedRequest, assumptions: Assumptions) -> int:
    if not request.conversation.tools:
        return 0
    published = request.spec.hidden_tool_tokens
    return published[request.forces_tool] if published else assumptions.hidden_tool_tokens


def _level_seeds(
    request: ParsedRequest, messages: list[Block], owner: str, assumptions: Assumptions
) -> list[int]:
    """A change at one level loses that level and those after it."""
    settings = [
        request.thinking_type,
        request.option("thinking", "budget_tokens"),
        request.effort,
        request.option("output_config", "format"),
        sorted(request.betas - assumptions.cache_neutral_betas),
        compact(request.params.get("context_management"), sort_keys=True),
    ]
    tools = digest(
        owner,
        request.spec.id,
        settings if assumptions.settings_invalidate_tools_and_system else None,
    )
    system = tools + digest(
        request.is_fast,
        request.option("output_config", "format"),
        any(map(attrgetter("has_citations"), messages)),
    )
    rest = system + digest(
        settings,
        request.option("tool_choice", "type") or "auto",
        request.option("tool_choice", "name"),
        bool(request.option("tool_choice", "disable_parallel_tool_use")),
        any(map(attrgetter("is_image"), messages)),
    )
    return [xxh3_64_intdigest(level) for level in (tools, system, rest)]


def _markers(request: ParsedRequest, blocks: list[Block]) -> list[tuple[int, int]]:
    markers = [(i, ttl) for i, block in enumerate(blocks) if block.markers for ttl in block.markers]
    automatic = read_marker(request.params, "")
    found = len(markers) + len(automatic)
    if found > MAX_MARKERS:
        message = f"A maximum of 4 blocks with cache_control may be provided. Found {found}."
        is_thread = "thread" in request.params
        raise Refusal(message, code="thread_unsupported_request" if is_thread else None)
    last = next((i for i in reversed(range(len(blocks))) if blocks[i].markable), None)
    if automatic and last is not None:
        if not blocks[last].markers:
            markers.append((last, automatic[0]))
        elif blocks[last].markers[-1] != automatic[0]:
            raise Refusal("cache_control: the last block is already marked with a different ttl")
    if any(earlier < later for (_, earlier), (_, later) in pairwise(markers)):
        raise Refusal(
            "cache_control.ttl: a ttl='1h' cache_control block must not come after a ttl='5m' "
            "cache_control block. Blocks are processed in the order `tools`, `system`, `messages`."
        )
    return markers


def _check_images(request: ParsedRequest, messages: list[Block]) -> None:
    limit = 600 if request.spec.window > 200_000 else 100
    if len(messages) > limit and sum(block.is_image for block in messages) > limit:
        raise Refusal(f"messages: too many images; this model takes at most {limit}")
