"""The gateway's own credentials for each provider, in the form that is sent."""

from collections.abc import Mapping

from proxy.http import NotSentError
from proxy.upstream.chains.renewal import CredentialChains
from proxy.upstream.relay import ConnectionPools
from proxy.upstream.vertex import GoogleTokens
from routing_rules.providers import BEDROCK, CredentialError, Provider, read_credentials


class Credentials:
    def __init__(self, pools: ConnectionPools) -> None:
        self._chains = CredentialChains(pools)
        self._tokens = GoogleTokens(pools)

    async def of(self, provider: Provider) -> Mapping[str, str]:
        """Raises `NotSentError`, whose text holds no credential."""
        if provider.credential_chain:
            return await self._chains.get(provider)
        try:
            named = read_credentials(provider)
        except CredentialError as error:
            raise NotSentError(str(error)) from None
        if account := named.get("service_account"):
            return {"access_token": await self._tokens.get(account)}
        return named

    def note_status(self, provider: Provider, sent: Mapping[str, str], status: int) -> None:
        """Forgets credentials that were refused, so that the next request gets new ones."""
        if status != (403 if provider.type == BEDROCK else 401):
            return
        if provider.credential_chain:
            self._chains.forget(provider, sent)
        elif provider.service_account:
            self._tokens.forget(sent["access_token"])
