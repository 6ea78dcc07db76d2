"""The floor: parses and encodes the body, and passes the reply on unread. `relay.py PORT URL`"""

import sys

import aiohttp
import orjson
import uvloop
from aiohttp import web

_PASSED_ON = ("content-type", "x-api-key", "anthropic-version")


async def application(upstream: str) -> web.Application:
    session = aiohttp.ClientSession(upstream, connector=aiohttp.TCPConnector(limit=0))

    async def relay(request: web.Request) -> web.StreamResponse:
        body = orjson.dumps(orjson.loads(await request.read()))
        headers = {name: request.headers[name] for name in _PASSED_ON}
        async with session.post(request.path, data=body, headers=headers) as reply:
            if reply.content_type != "text/event-stream":
                whole = await reply.read()
                return web.Response(
                    status=reply.status, body=whole, content_type="application/json"
                )
            response = web.StreamResponse(headers={"content-type": reply.content_type})
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
            return response

    app = web.Application(client_max_size=2**27)
    app.router.add_post("/v1/messages", relay)
    return app


if __name__ == "__main__":
    web.run_app(
        application(sys.argv[2]),
        host="127.0.0.1",
        port=int(sys.argv[1]),
        access_log=None,
        handler_cancellation=True,
        loop=uvloop.new_event_loop(),
    )
