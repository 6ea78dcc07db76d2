"""How access is set up, and the set-ups that are refused."""

import ipaddress
from dataclasses import dataclass
from typing import Literal

from routing_rules.providers import CredentialError, Secret, read_secret

PROVIDER_KEY = "TOKENTHRIFT_PROVIDER_KEY"
ADMIN_TOKEN = "TOKENTHRIFT_ADMIN_TOKEN"
SHORTEST_TOKEN = 16

PROVIDERS_EXPOSED = (
    "the rules name `providers`, which anyone who can reach this address could then use."
    " Fix: serve with --access keys"
)


class AccessError(Exception):
    """The access settings are unusable. The message gives the fix, and holds no secret."""


@dataclass(frozen=True, slots=True)
class Access:
    """The access settings. They say where each secret is kept, and hold none."""

    mode: Literal["keys", "pass-through"] | None = None
    """None: keys if there is a provider key, and pass-through otherwise."""
    provider_key: Secret | None = None
    admin_token: Secret | None = None
    hosts: tuple[str, ...] = ()
    """Further names that clients may call the gateway by."""

    @property
    def uses_keys(self) -> bool:
        return self.mode == "keys" or self.provider_key is not None

    def read_provider_key(self) -> str:
        return _read("provider key", self.provider_key)

    def read_admin_token(self) -> str:
        return _read("admin token", self.admin_token)

    def check(self, host: str) -> None:
        """Raises `AccessError` if these settings are unsafe on this host, or conflict."""
        if self.mode == "pass-through" and self.provider_key:
            raise AccessError(
                "--access pass-through would never use the provider key."
                f" Fix: use --access keys, or unset {PROVIDER_KEY} and its file"
            )
        token, provider_key = self.read_admin_token(), self.read_provider_key()
        if token and (len(token) < SHORTEST_TOKEN or token == provider_key):
            raise AccessError(
                f"the admin token must be a secret of its own, of {SHORTEST_TOKEN} characters or"
                " more. Fix: make one with `openssl rand -hex 24`"
            )
        fixes = []
        if not token:
            fixes.append(f"set {ADMIN_TOKEN}, which guards the page and the metrics")
        if not (self.mode or self.provider_key):
            fixes.append(
                f"set {PROVIDER_KEY} and give clients keys from `tokenthrift keys create`"
                " (or, if each brings its own provider key, add --access pass-through)"
            )
        if fixes and not is_loopback(host):
            raise AccessError(
                f"will not listen on {host or 'every address'} without access control, since other"
                f" machines could reach it. Fix: use --host 127.0.0.1; or {', and '.join(fixes)}"
            )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _read(name: str, secret: Secret | None) -> str:
    try:
        return read_secret(name, secret) if secret else ""
    except CredentialError as error:
        raise AccessError(f"the setting for the {str(error).replace('`', '')}") from None
