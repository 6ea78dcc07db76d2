"""Proxies and certificates, as companies set them."""

import base64
import codecs
import json
import os
import socket
from contextlib import aclosing

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives.serialization import Encoding
from yarl import URL

from proxy.cli import main
from proxy.cli.doctor.setup import check_upstream
from proxy.http import Headers, NotSentError, Request, TransportError
from proxy.upstream.certificates import certificate_settings
from proxy.upstream.proxies import proxy_for
from proxy.upstream.relay import HttpUpstream
from tests.support.company import HOST, Authority, behind_tls, proxying
from tests.support.gateway import OPUS
from tests.support.upstreams import recording
from tests.upstream.wires import ask

CA_FILES = (
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "AWS_CA_BUNDLE",
)


@pytest.fixture(autouse=True)
def export(monkeypatch, tmp_path):
    for name in (*certificate_settings(), *(n for n in os.environ if n.lower().endswith("_proxy"))):
        monkeypatch.delenv(name)

    def export(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    export(HOME=tmp_path)
    return export


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
async def url(authority):
    async with behind_tls(recording([]), authority.server()) as url:
        yield url


@pytest.fixture
def closed_port():
    with socket.socket() as here, socket.socket() as there:
        here.bind(("127.0.0.1", 0))
        there.bind((HOST, here.getsockname()[1]))
        yield str(here.getsockname()[1])


async def status_of(url):
    async with aclosing(HttpUpstream(url)) as upstream:
        reply = await upstream.send(Request("POST", "/v1/messages", Headers(), b"{}"))
        await reply.read()
        return reply.status


@pytest.mark.parametrize("name", CA_FILES)
async def test_a_companys_authority_is_trusted_once_it_is_named(url, export, name):
    with pytest.raises(NotSentError, match=r"certificate was refused.*NODE_EXTRA_CA_CERTS"):
        await status_of(url)
    export(**{name: "~/company.pem"})
    assert await status_of(url) == 200


@pytest.mark.parametrize("form", ["windows", "utf-16", "der"])
async def test_its_file_is_read_as_saved_beside_another(url, authority, export, tmp_path, form):
    text = authority.file.read_text().replace("\n", "\r\n")
    saved = {
        "windows": codecs.BOM_UTF8 + text.encode(),
        "utf-16": text.encode("utf-16"),
        "der": authority.certificate.public_bytes(Encoding.DER),
    }
    (tmp_path / "saved").write_bytes(saved[form])
    export(NODE_EXTRA_CA_CERTS=tmp_path / "saved", SSL_CERT_FILE=Authority(tmp_path, "other").file)
    assert await status_of(url) == 200


async def test_a_client_certificate_is_presented(authority, export):
    certificate, key = authority.issue("client", b"dummy-passphrase")
    export(NODE_EXTRA_CA_CERTS=authority.file)
    async with behind_tls(recording([]), authority.server(wants_certificate=True)) as url:
        with pytest.raises(TransportError):
            await status_of(url)
        export(CLAUDE_CODE_CLIENT_CERT=certificate, CLAUDE_CODE_CLIENT_KEY=key)
        with pytest.raises(TransportError, match="PASSPHRASE if the key is encrypted"):
            await status_of(url)
        export(CLAUDE_CODE_CLIENT_KEY_PASSPHRASE="dummy-passphrase")
        assert await status_of(url) == 200


@pytest.mark.parametrize(
    ("name", "scheme", "login"),
    [
        ("HTTPS_PROXY", "http://", base64.b64encode(b"pat:a@b")),
        ("https_proxy", "", base64.b64encode(b"pat:a@b")),
        ("HTTP_PROXY", "http://", base64.b64encode(b"pat:a@b")),
        ("ALL_PROXY", "https://", base64.b64encode(b"pat:a@b")),
        ("all_proxy", "socks5h://", b"\3pat\3a@b"),
    ],
)
async def test_a_proxy_carries_the_call(url, authority, export, closed_port, name, scheme, login):
    async with proxying(authority.server() if scheme == "https://" else None) as proxy:
        export(CURL_CA_BUNDLE=authority.file, **{name: f"{scheme}pat:a%40b@{proxy.address}"})
        assert await status_of(url) == 200 and login in proxy.openings[0]
        proxy.refuses = True
        # A port that is closed when tried directly, too.
        target = url if name.upper() == "HTTPS_PROXY" else f"https://{HOST}:{closed_port}"
        with pytest.raises(NotSentError, match=r"proxy answered 407|authentication") as refused:
            await status_of(target)
        assert "pat" not in str(refused.value)
        export(NO_PROXY="127.0.0.0/8")
        assert await status_of(url) == 200 and len(proxy.openings) == 2


@pytest.mark.parametrize(
    ("name", "value", "openings"),
    [
        ("HTTP_PROXY", "http://{refusing}", 1),
        ("http_proxy", "http://{closed}", 0),
        ("all_proxy", "socks://{closed}/", 0),
        ("ALL_PROXY", "ftp://{closed}", 0),
    ],
)
async def test_a_failing_proxy_that_is_not_named_for_https_is_not_needed(
    url, authority, export, closed_port, name, value, openings
):
    async with proxying() as proxy:
        proxy.refuses = True
        value = value.format(refusing=proxy.address, closed=f"{HOST}:{closed_port}")
        export(CURL_CA_BUNDLE=authority.file, **{name: value})
        async with aclosing(HttpUpstream(url)) as upstream:
            for _ in range(2):
                reply = await upstream.send(Request("POST", "/v1/messages", Headers(), b"{}"))
                assert reply.status == 200 and await reply.read()
        assert len(proxy.openings) == openings


@pytest.mark.parametrize(
    ("listed", "target", "is_direct"),
    [
        ("", "https://localhost", True),
        ("*", "https://a.example", True),
        ("b.example, A.EXAMPLE", "https://api.a.example", True),
        ("b.example a.example", "https://a.example", True),
        (".a.example", "https://a.example", True),
        ("*.a.example", "https://api.a.example", True),
        ("a.example", "https://nota.example", False),
        ("a.example:443", "https://a.example", True),
        ("a.example:8443", "https://a.example", False),
        ("192.0.2.0/25", "https://192.0.2.9", True),
        ("192.0.2.0/25", "https://192.0.2.200", False),
        ("2001:db8::/32", "https://[2001:db8::1]", True),
        ("[2001:db8::1]:443", "https://[2001:db8::1]", True),
    ],
)
def test_no_proxy_is_read_in_all_its_forms(export, listed, target, is_direct):
    export(HTTPS_PROXY=f"{HOST}:9", ALL_PROXY=f"socks5://{HOST}", NO_PROXY=listed)
    assert proxy_for(URL(target)) == (None if is_direct else URL(f"http://{HOST}:9"))


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("NODE_EXTRA_CA_CERTS", "~/gone.pem", "gone.pem, which cannot be read"),
        ("SSL_CERT_FILE", "~", "which cannot be read"),
        ("SSL_CERT_DIR", "~/gone", "which is not a folder"),
        ("CURL_CA_BUNDLE", "~/server.key", "holds no certificate"),
        ("CLAUDE_CODE_CLIENT_CERT", "-----BEGIN dummy-secret", "holds PEM text"),
    ],
)
async def test_a_stale_certificate_variable_is_named_and_skipped(
    url, authority, export, caplog, name, value, said
):
    export(**{name: value})
    with pytest.raises(NotSentError, match=f"certificate was refused.*{name} .*{said}") as refused:
        await status_of(url)
    export(AWS_CA_BUNDLE=authority.file)
    assert await status_of(url) == 200
    finding = await check_upstream(url, f"http://{HOST}:9")
    assert finding.level == "warning" and said in finding.text and said in caplog.text
    assert "dummy-secret" not in f"{refused.value}{finding}{caplog.text}"


@pytest.mark.parametrize("command", ["serve", "doctor", "evaluate"])
def test_a_bad_proxy_is_named(export, closed_port, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ANTHROPIC_BASE_URL", raising=False)
    monkeypatch.setattr("proxy.server.logs.configure_logs", lambda log_format: None)
    (tmp_path / "asked.jsonl").write_text(json.dumps({"request": ask(OPUS)}))
    export(ANTHROPIC_API_KEY="dummy", TOKENTHRIFT_DATA_DIR=tmp_path / "data")
    export(HTTPS_PROXY=f"ftp://me:dummy-secret@{HOST}")
    more = (
        ["asked.jsonl", "--yes"]
        if command == "evaluate"
        else ["--port", "0" if command == "serve" else closed_port]
    )
    arguments = [command, "--upstream", f"https://{HOST}:{closed_port}", *more]
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert done.exit_code == 1 and "HTTPS_PROXY is not the address" in done.output
    assert "dummy-secret" not in done.output
