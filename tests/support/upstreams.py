"""Stand-ins for upstream, for what the simulator does not do."""

import json

from aiohttp import web

from tests.support.gateway import OPUS

USAGE = {"input_tokens": 1000, "output_tokens": 1}


def event(kind, **fields):
    data = json.dumps({"type": kind, **fields}, ensure_ascii=False)
    return f"event: {kind}\ndata: {data}\n\n".encode()


def opening(model=OPUS):
    return event("message_start", message={"id": "msg_1", "model": model, "usage": USAGE})


def closing():
    delta = event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 50})
    return delta + event("message_stop")


def serving_with(handler):
    app = web.Application(client_max_size=2**28)
    app.router.add_route("*", "/{rest:.*}", handler)
    return app


def streaming(chunks):
    """Streams whatever the asynchronous generator function `chunks` yields."""

    async def handler(request):
        await request.read()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        async for chunk in chunks():
            await response.write(chunk)
        return response

    return serving_with(handler)


def recording(seen, **response):
    """Notes each request with its body in `seen`, and accepts it whatever it holds."""

    async def handler(request):
        seen.append((request, await request.read()))
        if response:
            return web.Response(**response)
        return web.json_response({"id": "msg_1", "model": OPUS, "content": [], "usage": USAGE})

    return serving_with(handler)
