"""A company's network on loopback: its own authority, and its proxies."""

import asyncio
import datetime
import socket
import ssl
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from yarl import URL

HOST = "127.0.0.2"
"""On loopback, and unlike 127.0.0.1 reached through a proxy."""
OTHER_HOST = "127.0.0.3"
PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, folder, name="company"):
        self._name = name
        self.folder, self._key = folder, ec.generate_private_key(ec.SECP256R1())
        self.certificate = self._sign(name, self._key, x509.BasicConstraints(True, None))
        self.file = folder / f"{name}.pem"
        self.file.write_bytes(self.certificate.public_bytes(PEM))

    def issue(self, name, passphrase=None):
        """The files of a certificate for both hosts, and of its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName(
            [x509.IPAddress(ip_address(h)) for h in (HOST, OTHER_HOST)]
        )
        lock = serialization.BestAvailableEncryption(passphrase) if passphrase else None
        form = (PEM, serialization.PrivateFormat.PKCS8, lock or serialization.NoEncryption())
        files = self.folder / f"{name}.pem", self.folder / f"{name}.key"
        files[0].write_bytes(self._sign(name, key, names).public_bytes(PEM))
        files[1].write_bytes(key.private_bytes(*form))
        return files

    def server(self, wants_certificate=False):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.file)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.load_cert_chain(*self.issue("server"))
        context.verify_mode = ssl.CERT_REQUIRED if wants_certificate else ssl.CERT_NONE
        return context

    def _sign(self, name, key, extension):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={n}") for n in (self._name, name))
        serial = x509.random_serial_number()
        built = x509.CertificateBuilder(
            issuer, subject, key.public_key(), serial, now - day, now + day
        )
        return built.add_extension(extension, False).sign(self._key, hashes.SHA256())


@asynccontextmanager
async def behind_tls(app, context, host=HOST):
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, host, 0, ssl_context=context).start()
    try:
        yield f"https://{host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


class Proxy:
    """Tunnels to `HOST` alone, by CONNECT or by SOCKS 5 with a login, and notes each opening."""

    def __init__(self):
        self.openings, self.refuses, self.address = [], False, ""

    async def serve(self, reader, writer):
        first = await reader.readexactly(1)
        opening = self._socks if first == b"\5" else self._connect
        if port := await opening(reader, writer):
            far_reader, far_writer = await asyncio.open_connection(HOST, port)
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))
        writer.close()

    async def _connect(self, reader, writer):
        self.openings.append(head := await reader.readuntil(b"\r\n\r\n"))
        target = URL(f"//{head.split()[1].decode()}")
        if self.refuses or target.host != HOST:
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return None
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return target.port

    async def _socks(self, reader, writer):
        await reader.read(100)
        writer.write(b"\5\2")
        self.openings.append(await reader.read(100))
        writer.write(b"\1\1" if self.refuses else b"\1\0")
        if self.refuses:
            return None
        request = await reader.readexactly(10)
        assert socket.inet_ntoa(request[4:8]) == HOST
        writer.write(b"\5\0\0\1" + bytes(6))
        return int.from_bytes(request[8:])


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
    writer.close()


@asynccontextmanager
async def proxying(tls=None):
    proxy = Proxy()
    server = await asyncio.start_server(proxy.serve, HOST, 0, ssl=tls)
    proxy.address = f"{HOST}:{server.sockets[0].getsockname()[1]}"
    try:
        yield proxy
    finally:
        server.close()
