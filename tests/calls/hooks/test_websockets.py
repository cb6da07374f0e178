"""LLM calls over a WebSocket, which a search cannot meter."""

import json

import aiohttp
import openai
import pytest
from aiohttp import web
from websockets.sync.client import connect

import rolecast
from tests.calls.scripted import search
from tests.loopback import PRICES, Server

CREATE = {"type": "response.create", "model": "a", "input": "Hello"}


class Sockets(Server):
    def __init__(self):
        self.messages = []

    async def handle(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for message in socket:
            self.messages.append(json.loads(message.data))
            await socket.send_json({"type": "response.completed", "response": {"output": []}})
        return socket


@pytest.fixture
def server():
    with Sockets() as running:
        yield running


def client_options(server):
    return {"api_key": "none", "base_url": server.url, "websocket_base_url": server.url.replace("http", "ws")}


def by_openai(server):
    with openai.OpenAI(**client_options(server)).responses.connect() as connection:
        connection.send(CREATE)
        return connection.recv().type


async def by_async_openai(server):
    async with openai.AsyncOpenAI(**client_options(server)).responses.connect() as connection:
        await connection.send(CREATE)
        return (await connection.recv()).type


async def by_aiohttp(server):
    async with aiohttp.ClientSession() as session, session.ws_connect(f"{server.url}/responses") as socket:
        await socket.send_json(CREATE)
        return (await socket.receive_json())["type"]


@pytest.mark.parametrize("client", [by_openai, by_async_openai, by_aiohttp])
async def test_under_a_budget_the_call_is_not_sent_and_the_search_says_why(server, client):
    results = await search(lambda models, x: client(server), 20, budget_usd=0.5)
    assert (server.messages, results.best) == ([], None)
    assert "WebSocket" in results.stop_detail and "budget" in results.stop_detail


async def test_with_no_budget_an_agent_that_takes_models_is_warned(server):
    results = await search(lambda models, x: by_openai(server), 2, expected="response.completed")
    assert (results.best.score, server.messages) == (1, [CREATE] * 2)
    assert any("WebSocket" in warning for warning in results.warnings)


async def test_an_unedited_agents_call_is_refused_on_a_connection_that_it_had_already(server):
    with connect(server.url.replace("http", "ws")) as socket:

        def agent(question):
            socket.send(json.dumps({"type": "subscribe"}))
            socket.recv()
            socket.send(json.dumps(CREATE))

        problem = rolecast.Problem(agent, {"r": ["b"]}, [("q", "")], max, roles={"r": rolecast.Role()})
        async with rolecast.Engine(model_prices=PRICES) as engine, engine.search(problem, "brute_force") as running:
            results = await running.results()
    assert server.messages == [{"type": "subscribe"}]
    assert "WebSocket" in results.stop_detail
