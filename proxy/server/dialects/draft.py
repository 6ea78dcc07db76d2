"""What a request asks for, once the differences between the two dialects are read away."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from proxy.server.dialects.conversation import Conversation
from proxy.server.dialects.fields import Fields
from proxy.server.dialects.tools import Toolbox


@dataclass(slots=True)
class Draft:
    request: Fields
    """The client's request, for the parameters that both dialects spell alike."""
    output_format: Fields
    max_tokens: int | None
    effort: str | None
    show_thinking: bool
    conversation: Conversation = field(default_factory=Conversation)
    toolbox: Toolbox = field(default_factory=Toolbox)
    stop_sequences: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def refuse_any(request: Fields, problems: Mapping[str, str]) -> None:
    for name, problem in problems.items():
        if request.any(name):
            raise request.refusal(name, problem)
