"""The planner with no gateway around it: requests go in, and plans come out."""

import json

import pytest
from msgspec.structs import replace

from proxy.accounting.account import PlannedAccount
from proxy.accounting.receipt import Receipt
from proxy.http import Headers
from proxy.levers import REGISTERED
from proxy.planning import updates
from proxy.planning.context import RequestContext
from proxy.planning.planner import plan
from proxy.planning.prefixes import PrefixTracker
from proxy.planning.shadow import ShadowCache
from proxy.planning.state import Conversation, Tenant
from proxy.prompt.clients import identify_caller, identify_purpose
from proxy.prompt.reader import PromptReader
from routing_rules.loader import load_rules
from tests.support.agent import TOOLS, rules
from tests.support.simulated_api import OPUS, assistant, text, user

SALT = b"0" * 16


class Session:
    """One conversation. `size` is its system prompt's billed tokens."""

    def __init__(self, ruleset, size=30_000, marker=None, **fields):
        self.ruleset, self.marker = ruleset, marker
        self.fields = {"model": OPUS, "max_tokens": 4000, "tools": TOOLS} | fields
        self.system = [text(size, marker)]
        self.messages, self.trims = [], []
        self.now = 1_000_000.0
        self.tenant, self.conversation = Tenant("tenant"), Conversation("conversation")
        self._shadow, self._prefixes = ShadowCache(), PrefixTracker()

    def context(self, said, headers=None, **changes):
        """The context of a request that adds `said`, which is a text or a block."""
        block = {"type": "text", "text": said} if isinstance(said, str) else said
        marked = block | {"cache_control": self.marker} if self.marker else block
        body = self.fields | {"system": self.system, "messages": [*self.messages, user(marked)]}
        self.messages.append(user(block))
        caller = identify_caller(Headers(headers or {}), SALT)
        prompt = PromptReader(SALT).read(json.dumps(body).encode(), caller.tenant, "")
        context = RequestContext(
            prompt=prompt,
            caller=caller,
            purpose=identify_purpose(caller, prompt),
            conversation=self.conversation,
            answered_by=self.conversation.model,
            tenant=self.tenant,
            shadow=self._shadow,
            prefixes=self._prefixes,
            ruleset=self.ruleset,
            arrived=self.now,
            now=self.now,
            trims=tuple(self.trims),
        )
        updates.note_arrival(context)
        return replace(context, **changes).at(self.now)

    def plan(self, said, headers=None, **changes):
        return plan(self.context(said, headers, **changes), REGISTERED)

    def answer(self, planned, usage=None, output=0, reply=None):
        """Books a plan as billed with `usage`, or else as it predicted. Returns the record."""
        account = PlannedAccount(planned)
        account.receipt = Receipt.of(usage or planned.usage, output, "end_turn")
        account.on_attempt()
        account.on_response_start(self.now)
        self.messages.append(assistant(reply or text(30)))
        self.trims += filter(None, [planned.new_trim])
        record = account.on_completion("ok", 200, self.now)
        self.now += 10
        return record

    def turn(self, said, headers=None, **options):
        return self.answer(self.plan(said, headers), **options)


@pytest.fixture
def session(tmp_path):
    def start(preset="balanced", settings=None, **options):
        path = tmp_path / "rules.yaml"
        path.write_text(rules(preset, **settings or {}))
        return Session(load_rules(str(path)), **options)

    return start
