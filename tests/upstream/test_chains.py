"""The clouds' credential chains, on files and loopback stand-ins, with metadata switched off.

A sandbox takes seconds to start, so one test runs every story.
"""

import asyncio
import datetime
import json
import logging
import os
from unittest.mock import patch
from urllib.parse import parse_qs

from aiohttp import web

from proxy.upstream.chains import aws, renewal
from tests.support.company import Authority, behind_tls, proxying
from tests.support.gateway import OPUS, SONNET, until
from tests.support.sandbox import sandboxed
from tests.upstream.wires import NO_METADATA, SECRETS, Wire, ask, aws_keys, is_authorized

CHAIN = "credential_chain: true"
RULES = f"upstreams: {{{OPUS}: bedrock, {SONNET}: vertex}}"
IDENTITY = "dummy-identity-token"
ARN = "arn:aws:iam::123456789012:role/gateway"
ROLE = """<{action}Response><{action}Result><Credentials>
<AccessKeyId>{TEST_AWS_ID}</AccessKeyId><SecretAccessKey>{TEST_AWS_SECRET}</SecretAccessKey>
<SessionToken>{token}</SessionToken><Expiration>{end}</Expiration>
</Credentials></{action}Result></{action}Response>"""


class TokenService(Wire):
    """Both clouds' STS. Each token is numbered, and lasts for `seconds`."""

    def __init__(self, vertex):
        super().__init__()
        self.vertex, self.seconds, self.refuses, self.open = vertex, 3600, False, asyncio.Event()
        self.open.set()

    async def answer(self, request, seen):
        await self.open.wait()
        form, token = parse_qs(seen.body.decode()), f"dummy-issued-{len(self.seen)}"
        (action,) = form.get("Action", [""])
        if action == "AssumeRole":
            assert is_authorized(seen, "sts")
        else:
            assert form.get("WebIdentityToken", form.get("subject_token")) == [IDENTITY]
        if self.refuses and seen.path == "/google":
            return web.json_response({"error": "no", "error_description": IDENTITY}, status=400)
        if self.refuses:
            error = f"<Error><Code>AccessDenied</Code><Message>{IDENTITY}</Message></Error>"
            return web.Response(status=403, text=f"<ErrorResponse>{error}</ErrorResponse>")
        if seen.path == "/google":
            self.vertex.token = token
            return web.json_response({"access_token": token, "expires_in": self.seconds})
        end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=self.seconds)
        role = ROLE.format(action=action, token=token, end=end.isoformat(), **SECRETS)
        return web.Response(text=role)


@sandboxed
async def test_the_chains(rig, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    for name, value in NO_METADATA.items():
        monkeypatch.setenv(name, value)
    authority, rig.sts, rig.said = Authority(rig.folder), TokenService(rig.vertex), []
    (rig.folder / "identity").write_text(IDENTITY)
    async with behind_tls(rig.sts.app, authority.server()) as rig.sts.url, proxying() as rig.proxy:
        environment = {
            "AWS_ENDPOINT_URL": rig.sts.url,
            "HTTPS_PROXY": rig.proxy.address,
            "NODE_EXTRA_CA_CERTS": str(authority.file),
        }
        for story in (
            with_nothing_to_find_the_error_says_so,
            a_profiles_keys_can_be_replaced,
            a_credential_process_is_never_quoted_and_holds_up_nobody_else,
            a_profile_can_assume_a_role,
            an_aws_role_is_renewed,
            a_google_identity_is_renewed,
        ):
            rig.home = rig.folder / story.__name__
            (rig.home / ".aws").mkdir(parents=True)
            rig.sts.seen.clear()
            with patch.dict(os.environ, environment | {"HOME": str(rig.home)}):
                await restart(rig)
                await story(rig)
                await until(lambda: not is_renewing())
    assert rig.proxy.openings
    kept = [*rig.said, (await rig.get("/metrics")).raw, caplog.text.encode()]
    await rig.stop()
    kept += [path.read_bytes() for path in rig.data_dir.iterdir() if path.is_file()]
    for secret in (*SECRETS.values(), IDENTITY, "dummy-issued", "dummy-printed"):
        assert not any(secret.encode() in text for text in kept)


async def restart(rig, more=""):
    await rig.use(RULES, bedrock=f"{CHAIN}, {more}", vertex=f"region: global, {CHAIN}")


async def outcome(rig, model=OPUS):
    """200, or else the error's message."""
    answer = await rig.post(ask(model))
    rig.said.append(answer.raw)
    return 200 if answer.status == 200 else answer.json["error"]["message"]


async def with_nothing_to_find_the_error_says_so(rig):
    assert "AWS's credential chain failed: it found no credentials" in await outcome(rig)
    assert "Google's credential chain failed: it found no usable" in await outcome(rig, SONNET)
    await restart(rig, "aws_profile: work")
    assert "(work) could not be found" in await outcome(rig)
    (rig.home / ".aws/config").write_text("[profile work]\nrole_arn = a\nmfa_serial = b\n")
    assert "asks for an MFA code" in await outcome(rig)
    assert not rig.bedrock.seen and not rig.vertex.seen and not rig.sts.seen


async def a_profiles_keys_can_be_replaced(rig):
    file = rig.home / ".aws/credentials"
    await restart(rig, "aws_profile: work")
    file.write_text(aws_keys("work").replace("secret\n", "stale\n"))
    assert "refused the gateway's own credential" in await outcome(rig)
    file.write_text(aws_keys("work"))
    assert await outcome(rig) == 200
    file.write_text(aws_keys("work") + "aws_session_token = dummy-issued-later\n")
    with patch.object(aws, "LOOK_AGAIN_SECONDS", 0), patch.object(renewal, "PAUSE_SECONDS", 0):
        async with asyncio.timeout(20):
            while "x-amz-security-token" not in rig.bedrock.seen[-1].headers:
                assert await outcome(rig) == 200


async def a_credential_process_is_never_quoted_and_holds_up_nobody_else(rig):
    script, started, go = (rig.home / name for name in ("helper.sh", "started", "go"))
    script.write_text(
        f"touch {started}; until [ -e {go} ]; do sleep 0.02; done; echo dummy-printed >&2; exit 1"
    )
    (rig.home / ".aws/config").write_text(f"[default]\ncredential_process = sh {script}\n")
    with patch.object(renewal, "WAIT_SECONDS", 0.05):
        assert "gave no answer" in await outcome(rig)
    waiting = asyncio.create_task(outcome(rig))
    await until(started.exists)
    assert await outcome(rig, "claude-haiku-5-5") == 200 and not waiting.done()
    go.touch()
    assert "CredentialRetrievalError" in await waiting


async def a_profile_can_assume_a_role(rig):
    (rig.home / ".aws/credentials").write_text(aws_keys("me"))
    (rig.home / ".aws/config").write_text(f"[default]\nrole_arn = {ARN}\nsource_profile = me\n")
    assert await outcome(rig) == 200
    assert rig.bedrock.seen[-1].headers["x-amz-security-token"] == "dummy-issued-1"


async def an_aws_role_is_renewed(rig):
    os.environ["AWS_ROLE_ARN"] = ARN
    os.environ["AWS_WEB_IDENTITY_TOKEN_FILE"] = str(rig.folder / "identity")
    await is_renewed(rig, OPUS, rig.bedrock, "x-amz-security-token", 200, "refused (AccessDenied)")


async def a_google_identity_is_renewed(rig):
    account = {
        "type": "external_account",
        "audience": "gateway",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{rig.sts.url}/google",
        "credential_source": {"file": str(rig.folder / "identity")},
    }
    (rig.home / "account.json").write_text(json.dumps(account))
    os.environ["GOOGLE_APPLICATION_CREDENTIALS"] = str(rig.home / "account.json")
    await is_renewed(rig, SONNET, rig.vertex, "authorization", 100, "given no token")


async def is_renewed(rig, model, cloud, header, nearly_over, refusal):
    sts = rig.sts
    sts.refuses = True
    assert refusal in await outcome(rig, model)

    sts.refuses, sts.seconds = False, nearly_over
    assert await asyncio.gather(*(outcome(rig, model) for _ in range(3))) == [200] * 3
    assert cloud.seen[-1].headers[header].endswith("issued-2") and len(sts.seen) == 2

    # Requests go on with the old token while a new one is fetched.
    sts.seconds = 3600
    sts.open.clear()
    with patch.object(renewal, "PAUSE_SECONDS", 0):
        assert [await outcome(rig, model) for _ in range(2)] == [200, 200]
        sts.open.set()
        await until(lambda: len(sts.seen) == 3 and not is_renewing())
        assert await outcome(rig, model) == 200
    assert cloud.seen[-1].headers[header].endswith("issued-3") and len(sts.seen) == 3

    await restart(rig)
    sts.seconds = 0 if cloud is rig.vertex else 20
    assert [await outcome(rig, model) for _ in range(2)] == [200, 200]
    assert cloud.seen[-1].headers[header].endswith("issued-5")


def is_renewing():
    return any(task.get_coro().__name__ == "_renew" for task in asyncio.all_tasks())
