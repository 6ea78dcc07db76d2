"""The workload that a request belongs to."""

from collections.abc import Callable

from lru import LRU
from xxhash import xxh3_128_digest

from proxy.prompt.prompt import SYSTEM, TOOLS, Prompt
from routing_rules.workloads import joined, system_digest, tools_digest, workload_name

WORKLOAD_HEADER = "x-tokenthrift-workload"

_digests: "LRU[bytes, bytes]" = LRU(4096)


def workload_id(prompt: Prompt, named: str = "") -> str:
    """`named`, which is the header's value, or else the ID of the system prompt and tools."""
    return workload_name(named) or joined(
        _remembered(_key(prompt, SYSTEM), lambda: system_digest(prompt.texts(SYSTEM))),
        _remembered(_key(prompt, TOOLS), lambda: _tools_digest(prompt)),
    )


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
