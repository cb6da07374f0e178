"""Real HTTP servers on 127.0.0.1, each on a thread of its own."""

import asyncio
import json
import ssl
import threading

import httpx
from aiohttp import web

SSL = ssl.create_default_context()  # shared, since building one costs more than a call
PRICES = {name: {"input_price": 1, "output_price": 2} for name in "abcdefghijkl"}
CALL_USD = 0.0012  # ChatServer's 1,000 input and 100 output tokens at PRICES


class Server:
    """Subclasses define `async handle(request)`. Use as a context manager; `url` has no trailing slash."""

    tls = None  # an SSLContext, to serve HTTPS

    async def handle(self, request):
        raise NotImplementedError

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="test-server", daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *exc):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self.handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048, ssl_context=self.tls).start()
        self.url = f"{'https' if self.tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class ChatServer(Server):
    """An OpenAI-style chat endpoint. `requests` lists (model, prompt); set `reply` and `delay_s` to shape it."""

    def __init__(self, delay_s=0.0):
        self.requests = []
        self.delay_s = delay_s
        self.reply = lambda model, prompt: f"{model}:{prompt}"
        self._client = httpx.Client(verify=SSL, limits=httpx.Limits(max_connections=None), timeout=60)

    def __exit__(self, *exc):
        self._client.close()
        super().__exit__(*exc)

    async def handle(self, request):
        body = await request.json()
        model, prompt = body["model"], body["messages"][-1]["content"]
        self.requests.append((model, prompt))
        await asyncio.sleep(self.delay_s)
        message = {"role": "assistant", "content": self.reply(model, prompt)}
        if body.get("stream"):
            return _in_letters(model, message["content"])
        return web.json_response(
            {
                "id": "chatcmpl-1",
                "object": "chat.completion",
                "created": 1,
                "model": model,
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100},
            }
        )

    def ask(self, model, prompt, headers=None):
        return _text(self._client.post(**self._request(model, prompt), headers=headers))

    def stream(self, model, prompt):
        request = self._request(model, prompt)
        request["json"]["stream"] = True
        events = self._client.post(**request).text.split("data: ")[1:-1]
        return "".join(json.loads(event)["choices"][0]["delta"]["content"] for event in events)

    async def aask(self, model, prompt):
        async with httpx.AsyncClient(verify=SSL, timeout=60) as client:
            return _text(await client.post(**self._request(model, prompt)))

    def _request(self, model, prompt):
        body = {"model": model, "messages": [{"role": "user", "content": str(prompt)}]}
        return {"url": f"{self.url}/v1/chat/completions", "json": body}


def _in_letters(model, text):
    events = [{"model": model, "choices": [{"index": 0, "delta": {"content": letter}}]} for letter in text]
    events[-1]["choices"][0]["finish_reason"] = "stop"
    events[-1]["usage"] = {"prompt_tokens": 1000, "completion_tokens": 100}
    lines = (f"data: {event}\n\n" for event in [*map(json.dumps, events), "[DONE]"])
    return web.Response(text="".join(lines), content_type="text/event-stream")


def _text(response):
    return response.raise_for_status().json()["choices"][0]["message"]["content"]
