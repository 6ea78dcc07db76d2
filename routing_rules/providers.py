"""Providers other than `--upstream`, as a rules file describes them, and their credentials."""

import os
import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, field

from routing_rules.errors import RulesError
from routing_rules.fields import Section, Text, doc
from routing_rules.reading import read_text

DEFAULT_PROVIDER = "anthropic"
"""`--upstream`, which alone is sent the client's own credential."""

ANTHROPIC, BEDROCK, VERTEX = "anthropic", "bedrock", "vertex_ai"
SECRET_KEYS = (
    "api_key",
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
    "access_token",
    "service_account",
)

_Long = Annotated[str, Meta(min_length=1, max_length=2048)]
_CLAUDE = re.compile(r"claude-[a-z]+-\d+(?:-\d{1,2})?(?!\d)")
# Older models keep a date or a version in their cloud names.
_CLOUD_NAMES = {
    BEDROCK: {
        "claude-haiku-4-5": "claude-haiku-4-5-20251001-v1:0",
        "claude-opus-4-5": "claude-opus-4-5-20251101-v1:0",
        "claude-opus-4-6": "claude-opus-4-6-v1",
    },
    VERTEX: {
        "claude-haiku-4-5": "claude-haiku-4-5@20251001",
        "claude-opus-4-5": "claude-opus-4-5@20251101",
    },
}
_BEDROCK_PROFILE = re.compile(r"(?:^|/)([a-z-]+)\.anthropic\.")
_REGIONAL_PREMIUM, _GOVERNMENT_PREMIUM = 1.1, 1.2


def claude_model_in(name: str) -> str | None:
    """The Claude model in a name: `claude-opus-4-6` for `us.anthropic.claude-opus-4-6-v1`."""
    found = _CLAUDE.search(name)
    return found[0] if found else None


def claude_version_in(name: str) -> tuple[int, ...] | None:
    """The version of the Claude model in a name: (4, 6) for `claude-opus-4-6-v1`."""
    model = claude_model_in(name)
    return tuple(map(int, model.split("-")[2:])) if model else None


class Secret(Section, frozen=True):
    """Where a credential is kept. Give one of the two."""

    env: Annotated[_Long | None, doc("The name of an environment variable.")] = None
    file: Annotated[_Long | None, doc("A file, by its path from this file's folder.")] = None


class ProviderCache(Section, frozen=True):
    """What the gateway may do with this provider's prompt cache."""

    markers: Annotated[bool | None, doc("It caches at markers, as Claude does.")] = None
    one_hour: Annotated[bool | None, doc("It accepts a TTL of an hour.")] = None
    keepalive: Annotated[bool | None, doc("A call with `max_tokens: 0` renews an entry.")] = None


class Provider(Section, frozen=True, kw_only=True):
    """A place that serves models, and the gateway's own credential for it."""

    type: Annotated[
        Text, doc("anthropic, bedrock, vertex_ai or any litellm provider. The default is its name.")
    ]
    url: Annotated[_Long | None, doc("Its base URL, if not the usual one.")] = None
    region: Annotated[Text | None, doc("For Bedrock and Vertex.")] = None
    project: Annotated[Text | None, doc("For Vertex: the Google Cloud project.")] = None
    profile: Annotated[Text, doc("For Bedrock: global, or a geography such as us or eu.")] = (
        "global"
    )
    api_version: Annotated[Text | None, doc("For litellm providers that need one.")] = None
    credential_chain: Annotated[
        bool, doc("For Bedrock and Vertex: find credentials as the cloud's own tools do.")
    ] = False
    aws_profile: Annotated[
        Text | None, doc("With `credential_chain`: a profile in AWS's files.")
    ] = None
    api_key: Secret | None = None
    aws_access_key_id: Secret | None = None
    aws_secret_access_key: Secret | None = None
    aws_session_token: Secret | None = None
    access_token: Secret | None = None
    service_account: Secret | None = None
    model_ids: Annotated[
        dict[Text, _Long], doc("What it calls each model, where that is not the usual name.")
    ] = field(default_factory=dict)
    price_multiplier: Annotated[
        Annotated[float, Meta(ge=0, le=100)] | None,
        doc("Its prices, as a multiple of Anthropic's."),
    ] = None
    cache: ProviderCache = field(default_factory=ProviderCache)
    drop_betas: Annotated[tuple[Text, ...], doc("Beta values that it refuses.")] = ()
    drop_fields: Annotated[tuple[Text, ...], doc("Top-level request fields that it refuses.")] = ()

    def speaks_messages(self, model: str) -> bool:
        """Whether it takes Anthropic's requests for this model. If not, litellm translates."""
        return self.type == ANTHROPIC or (self.type in _CLOUD_NAMES and "claude" in model)

    def name_of(self, model: str) -> str:
        """The provider's name for a model."""
        if model in self.model_ids:
            return self.model_ids[model]
        if self.type not in _CLOUD_NAMES or not re.fullmatch(r"claude-[a-z0-9-]+(?<!-v\d)", model):
            return model
        name = _CLOUD_NAMES[self.type].get(claude_model_in(model) or "", model)
        return f"{self.profile}.anthropic.{name}" if self.type == BEDROCK else name

    def multiplier_for(self, model: str) -> float:
        """Its prices as a multiple of Anthropic's. Both clouds charge more within a region."""
        if self.price_multiplier is not None:
            return self.price_multiplier
        if self.type == BEDROCK:
            found = _BEDROCK_PROFILE.search(self.name_of(model))
            profile = found[1] if found else self.profile
            return {"global": 1.0, "us-gov": _GOVERNMENT_PREMIUM}.get(profile, _REGIONAL_PREMIUM)
        return _REGIONAL_PREMIUM if self.type == VERTEX and self.region != "global" else 1.0


class CredentialError(Exception):
    """A credential cannot be read. The text never holds one."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"`{key}` {problem}")
        self.key = key


def read_credentials(provider: Provider) -> dict[str, str]:
    """The provider's credentials by key, read on each use so that they can be rotated."""
    secrets = {key: getattr(provider, key) for key in SECRET_KEYS}
    return {key: read_secret(key, secret) for key, secret in secrets.items() if secret}


def read_secret(key: str, secret: Secret) -> str:
    if secret.env:
        text, source = os.environ.get(secret.env, "").strip(), f"the variable {secret.env}"
    else:
        try:
            text, source = read_text(Path(secret.file or ""), key).strip(), "a file"
        except OSError as error:
            problem = f"names a file that cannot be read ({error.strerror})"
            raise CredentialError(key, problem) from None
        except RulesError:
            raise CredentialError(key, "names something other than a small text file") from None
    if not text:
        raise CredentialError(key, f"names {source}, which holds nothing")
    if key != "service_account" and not (text.isascii() and text.isprintable()):
        raise CredentialError(key, f"names {source}, which does not hold one line of ASCII")
    return text
