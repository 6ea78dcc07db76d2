"""The workload that a request belongs to."""

from collections.abc import Callable

from lru import LRU
from xxhash import xxh3_128_digest

from proxy.prompt.clients import Caller
from proxy.prompt.prompt import FIRST_MESSAGE, SYSTEM, TOOLS, Prompt
from routing_rules.workloads import joined, system_digest, tools_digest, workload_name

WORKLOAD_HEADER = "x-tokenthrift-workload"

_QUICK_TOKENS = 8000
_digests: "LRU[bytes, bytes]" = LRU(4096)


def workload_id(prompt: Prompt, named: str = "") -> str:
    """`named`, which is the header's value, or else the ID of the system prompt and tools."""
    return workload_name(named) or joined(
        _remembered(_key(prompt, SYSTEM), lambda: system_digest(prompt.texts(SYSTEM))),
        _remembered(_key(prompt, TOOLS), lambda: _tools_digest(prompt)),
    )


def named_workload(caller: Caller) -> str:
    return workload_name(caller.headers.get(WORKLOAD_HEADER, ""))


def is_slow_to_identify(prompt: Prompt) -> bool:
    """Whether its system prompt and tools are new, and long enough to hold up other requests."""
    head = prompt.starts[FIRST_MESSAGE]
    is_long = head > 0 and prompt.sizes[head - 1] > _QUICK_TOKENS
    return is_long and any(_key(prompt, section) not in _digests for section in (SYSTEM, TOOLS))


def _key(prompt: Prompt, section: int) -> bytes:
    known = prompt.sections[section].digests
    first = prompt.blocks[prompt.starts[section]]
    if known and first.text_span and not first.markable:
        # The digest of a billing header's block leaves out any instructions that follow in it.
        text = prompt.string_at(prompt.starts[section], first.text_span)
        known += text.partition("\n")[2].encode(errors="surrogatepass")
    return xxh3_128_digest(known, section)


def _tools_digest(prompt: Prompt) -> bytes:
    tools = prompt.setting("tools")
    return tools_digest(tools if isinstance(tools, list) else ())


def _remembered(key: bytes, compute: Callable[[], bytes]) -> bytes:
    digest = _digests.get(key)
    if digest is None:
        digest = _digests[key] = compute()
    return digest
