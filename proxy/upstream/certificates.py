"""The certificates that outgoing calls trust and present, as curl and Claude Code name them."""

import codecs
import logging
import os
import ssl
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from proxy.http import NetworkSettingError

_CA_FILES = (
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "AWS_CA_BUNDLE",
)
_CA_FOLDERS = "SSL_CERT_DIR"
_CERTIFICATE, _KEY = "CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY"
_PASSPHRASE = "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE"
PATH_VARIABLES = (*_CA_FILES, _CA_FOLDERS, _CERTIFICATE, _KEY)
_LARGEST_FILE = 2**24

TRUST_IT = "If your company signs it, name the company's CA file in NODE_EXTRA_CA_CERTS"

log = logging.getLogger(__name__)


class Tls(NamedTuple):
    context: ssl.SSLContext
    skipped: list[str]
    """What is wrong with each variable that could not be used."""


def certificate_settings() -> dict[str, str]:
    """The variables that are set, with `~` expanded in their paths."""
    given = {
        name: value for name in (*PATH_VARIABLES, _PASSPHRASE) if (value := os.environ.get(name))
    }
    return {
        name: value if name == _PASSPHRASE else os.path.expanduser(value)  # noqa: PTH111
        for name, value in given.items()
    }


def tls() -> Tls:
    """Trusts the system's authorities and all that are named."""
    return _tls(tuple(certificate_settings().items()))


@lru_cache(maxsize=1)
def _tls(items: tuple[tuple[str, str], ...]) -> Tls:
    context = ssl.create_default_context()
    context.set_alpn_protocols(("http/1.1",))
    skipped = configure(context, dict(items))
    for problem in skipped:
        log.warning("%s", problem)
    return Tls(context, skipped)


def configure(context: ssl.SSLContext, settings: dict[str, str]) -> list[str]:
    """Adds what `certificate_settings` names to a context, and says what it had to skip.

    A stale variable, perhaps meant for another program, does not stop Claude Code either.
    """
    # As in curl. Python 3.13's strict checks refuse many companies' authorities.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    steps = [partial(_trust, context, n, settings[n]) for n in _CA_FILES if n in settings]
    if _CA_FOLDERS in settings:
        steps.append(partial(_check_folders, settings[_CA_FOLDERS]))
    if _CERTIFICATE in settings:
        steps.append(partial(_present, context, settings))
    skipped = []
    for step in steps:
        try:
            step()
        except NetworkSettingError as error:
            skipped.append(str(error))
    return skipped


def _check_folders(folders: str) -> None:
    """OpenSSL reads these folders itself, and ignores one that is missing."""
    if not any(map(os.path.isdir, folders.split(os.pathsep))):
        raise _unusable(_CA_FOLDERS, folders, "is not a folder")


def _trust(context: ssl.SSLContext, name: str, path: str) -> None:
    content = _read(name, path)
    try:
        if b"-----BEGIN" in content:
            context.load_verify_locations(path)
        elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            context.load_verify_locations(cadata=content.decode("utf-16"))
        else:
            context.load_verify_locations(cadata=content)
    except (OSError, ValueError, TypeError):
        raise _unusable(name, path, "holds no certificate in PEM or DER form") from None


def _present(context: ssl.SSLContext, settings: dict[str, str]) -> None:
    for name in (_CERTIFICATE, _KEY):
        if name in settings:
            _read(name, settings[name])
    try:
        # With no passphrase at all, OpenSSL would ask for one at the terminal.
        passphrase = settings.get(_PASSPHRASE, "")
        context.load_cert_chain(settings[_CERTIFICATE], settings.get(_KEY), passphrase)
    except (OSError, ValueError):
        raise NetworkSettingError(
            f"{_CERTIFICATE} and {_KEY} are not a certificate and its key in PEM form."
            f" Fix: check both files, and {_PASSPHRASE} if the key is encrypted"
        ) from None


def _read(name: str, path: str) -> bytes:
    if "-----BEGIN" in path:  # It may be a key, so it is not quoted.
        raise NetworkSettingError(f"{name} holds PEM text. Fix: save it, and name that file")
    try:
        with Path(path).open("rb") as file:
            return file.read(_LARGEST_FILE)
    except OSError as error:
        raise _unusable(name, path, f"cannot be read ({error.strerror})") from None


def _unusable(name: str, path: str, problem: str) -> NetworkSettingError:
    return NetworkSettingError(
        f"{name} names {path}, which {problem}. Fix: correct it, or unset it"
    )
