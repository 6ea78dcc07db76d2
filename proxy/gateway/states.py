"""Planner state in the store. What cannot be read is planned without."""

import logging
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from proxy.gateway.monitor import Monitor
from proxy.planning.state import Conversation
from proxy.storage.base import StorageError
from proxy.storage.store import SqlStore

log = logging.getLogger(__name__)

_VERSION = b"\x01"
_CONVERSATION_BYTES = 6000
_ITEM_BYTES = 200
_Kind = TypeVar("_Kind")


async def load(
    store: SqlStore, monitor: Monitor, keys: Sequence[bytes]
) -> dict[bytes, bytes] | None:
    """None if the store could not be asked."""
    try:
        return await store.load_states(keys)
    except StorageError as error:
        log.debug("planning without stored state: %s", error)
        monitor.storage_failed()
        return None


def encode(state: object) -> bytes:
    return _VERSION + msgspec.msgpack.encode(state)


def conversation_bytes(conversation: Conversation) -> int:
    """About what a conversation keeps in memory."""
    betas = conversation.last_prompt.betas if conversation.last_prompt else ()
    items = len(conversation.thinking) + len(conversation.efforts) + len(betas)
    return _CONVERSATION_BYTES + len(encode(conversation)) + _ITEM_BYTES * items


def decode(stored: bytes | None, kind: type[_Kind]) -> _Kind | None:
    if stored is None or not stored.startswith(_VERSION):
        return None
    try:
        return msgspec.msgpack.decode(stored[1:], type=kind)
    except msgspec.DecodeError as error:
        log.warning("ignoring damaged planner state: %s", error)
        return None
