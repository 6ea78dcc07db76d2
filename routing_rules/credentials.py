"""Reading a provider's credentials. Each is read when it is used, so that it can be rotated."""

import os
from pathlib import Path

from routing_rules.errors import RulesError
from routing_rules.providers import SECRET_KEYS, Provider, Secret
from routing_rules.reading import read_text


class CredentialError(Exception):
    """Its text never holds a credential."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"`{key}` {problem}")
        self.key = key


def read_credentials(provider: Provider) -> dict[str, str]:
    """Those that the provider names, by key."""
    return {
        key: read_secret(key, secret) for key in SECRET_KEYS if (secret := getattr(provider, key))
    }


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
