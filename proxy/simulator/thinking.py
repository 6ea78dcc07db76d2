"""Ties thinking to what came before it, and decides which earlier thinking a model gets to see."""

from xxhash import xxh3_64

from proxy.simulator.assumptions import Assumptions
from proxy.simulator.blocks import Block, digest
from proxy.simulator.models import Models
from proxy.simulator.request import ParsedRequest
from proxy.simulator.signatures import UNBOUND, Seal, sign
from proxy.simulator.wire import Json, Refusal


class Binder:
    """Walks a conversation from its start, checking old thinking and then signing the reply's."""

    def __init__(
        self, request: ParsedRequest, organization: str, models: Models, assumptions: Assumptions
    ) -> None:
        self.transformations: list[Json] = []
        self._request = request
        self._organization = digest(organization)
        self._models = models
        self._assumptions = assumptions
        self._prefix = xxh3_64()
        self._previous = b""
        self._depth = 0

    def visible_messages(self) -> list[Block]:
        """The messages' blocks as the model sees them, with deferred tools where they load."""
        conversation = self._request.conversation
        deferred = {tool.name: tool for tool in conversation.tools if not tool.markable}
        loaded = sorted((t for t in conversation.tools if t.markable), key=lambda t: t.binding)
        for block in (*loaded, *conversation.system):
            self.add(block)
        forgotten_before = self._first_remembered_message()
        visible = []
        for index, message in enumerate(conversation.messages):
            for block in message.blocks:
                if block.seal is None:
                    self.add(block)
                    visible.append(block)
                    if block.name and (tool := deferred.pop(block.name, None)):
                        self.add(tool)
                        visible.append(tool)
                elif self._admit(block, block.seal, index) and index >= forgotten_before:
                    visible.append(block)
        return visible

    def add(self, block: Block) -> None:
        self._prefix.update(block.binding)
        if block.markers and not self._assumptions.marker_moves_keep_signatures:
            self._prefix.update(digest(block.markers))

    def sign(self, text: str, tokens: int) -> str:
        seal = Seal(
            self._request.spec.id,
            self._organization,
            self._prefix.digest(),
            self._previous,
            self._depth,
            digest(text),
            tokens,
        )
        signature = sign(seal)
        self._previous = digest(signature)
        self._depth += 1
        return signature

    def _first_remembered_message(self) -> int:
        if self._request.spec.keeps_earlier_thinking:
            return 0
        messages = enumerate(self._request.conversation.messages)
        return max((i for i, m in messages if m.role == "user" and not m.results), default=0)

    def _admit(self, block: Block, seal: Seal, index: int) -> bool:
        target, producer = self._request.spec, self._models.find(seal.model)
        # Leaving out the oldest blocks is allowed; a gap or a restored block is not.
        in_sequence = self._depth == 0 or (
            seal.previous == self._previous and self._depth <= seal.depth
        )
        is_checked = producer.prefix_check != "none" and seal.prefix != UNBOUND
        intact = not is_checked or (in_sequence and seal.prefix == self._prefix.digest())
        if intact:
            self._previous = block.binding
            self._depth += 1
        if producer.thinking_stays_in_organization and seal.organization != self._organization:
            self._report("thinking_dropped", "organization", block, index)
            return False
        readers = producer.thinking_readers
        if producer is not target and readers is not None and target.id not in readers:
            self._report("thinking_dropped", "model", block, index)
            return False
        return intact or target.prefix_check == "none" or self._admit_stale(block, index)

    def _admit_stale(self, block: Block, index: int) -> bool:
        binding = self._request.option("thinking", "block_binding") or {}
        behaviour = binding.get("prefix_mismatch_behavior")
        if behaviour == "drop_block":
            self._report("thinking_dropped", "prefix", block, index)
            return False
        if (
            behaviour is None
            and self._request.spec.prefix_check == "lenient"
            and not self._assumptions.lenient_models_refuse_edits
        ):
            self._report("thinking_mismatch_allowed", "prefix", block, index)
            return True
        raise Refusal(
            f"messages.{index}.content.{block.index}: Invalid `signature` in `thinking` block. "
            "The block is bound to a different conversation."
        )

    def _report(self, kind: str, cause: str, block: Block, index: int) -> None:
        path = f"messages.{index}.content.{block.index}"
        self.transformations.append(
            {"type": kind, "path": path, "reason": f"{cause}_binding_mismatch"}
        )
