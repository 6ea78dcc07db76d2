"""Message Batches, each of which has ended by the time that anybody asks."""

import json
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace

from proxy.http import Headers, WholeResponse
from proxy.simulator.books import Call
from proxy.simulator.replies import new_id
from proxy.simulator.wire import Json, Refusal, encode

_STATES = ("processing", "succeeded", "errored", "canceled", "expired")


class Batches:
    def __init__(self, answer: Callable[[bytes, Call], Awaitable[Json]]) -> None:
        self._answer = answer
        self._results: dict[tuple[str, str], list[Json]] = {}

    async def create(self, raw: bytes, owner: str, call: Call) -> Json:
        """The whole batch is billed to `call`, whether or not its results are ever read."""
        requests = _requests_in(raw)
        results = []
        for request in requests:
            own = replace(call, usd=0.0, is_batch=True)
            try:
                _check(request["params"])
                message = await self._answer(encode(request["params"]), own)
                result = {"type": "succeeded", "message": message}
            except Refusal as refusal:
                result = {"type": "errored", "error": refusal.as_json()}
            call.usd += own.usd
            results.append({"custom_id": request["custom_id"], "result": result})
        self._results[owner, name := new_id("msgbatch")] = results
        return _described(name, "in_progress", Counter(processing=len(results)), None)

    def describe(self, name: str, owner: str, host: str) -> Json:
        counts = Counter(each["result"]["type"] for each in self._find(name, owner))
        link = f"http://{host}/v1/messages/batches/{name}/results"
        return _described(name, "ended", counts, link)

    def results(self, name: str, owner: str) -> WholeResponse:
        lines = b"".join(encode(each) + b"\n" for each in self._find(name, owner))
        return WholeResponse(200, Headers({"content-type": "application/x-jsonl"}), lines)

    def _find(self, name: str, owner: str) -> list[Json]:
        if (owner, name) not in self._results:
            raise Refusal(f"No batch has the ID {name}", 404)
        return self._results[owner, name]


def _requests_in(raw: bytes) -> list[Json]:
    try:
        body = json.loads(raw)
    except (ValueError, RecursionError):
        raise Refusal("The body is not valid JSON") from None
    match body:
        case {"requests": [_, *_] as requests} if all(map(_is_request, requests)):
            if len({each["custom_id"] for each in requests}) < len(requests):
                raise Refusal("requests: each custom_id must be unique")
            return list(requests)
    raise Refusal("requests: give a list in which each has a custom_id and params")


def _is_request(value: object) -> bool:
    match value:
        case {"custom_id": str(), "params": dict()}:
            return True
    return False


def _check(params: Json) -> None:
    if params.get("stream") or "speed" in params or params.get("max_tokens") == 0:
        raise Refusal("A batch takes no stream, speed or max_tokens of 0")


def _described(name: str, status: str, counts: Counter[str], link: str | None) -> Json:
    return {
        "id": name,
        "type": "message_batch",
        "processing_status": status,
        "request_counts": {state: counts[state] for state in _STATES},
        "results_url": link,
    }
