"""One POST by each client that has a hook, and by a program. Each keeps the agent's key on its session.

They take a URL, a body and headers, and return the status and the text of the response.
"""

import asyncio
import json
import os
import sys

import aiohttp
import httpx
import httpx2
import requests
import urllib3

import rolecast
from tests.loopback import SSL


def by_httpx(url, body, headers):
    with httpx.Client(verify=SSL, headers=headers, follow_redirects=True) as client:
        response = client.post(url, json=body)
    return response.status_code, response.text


async def by_async_httpx2(url, body, headers):
    async with httpx2.AsyncClient(verify=SSL, headers=headers, follow_redirects=True) as client:
        response = await client.post(url, json=body)
    return response.status_code, response.text


def by_requests(url, body, headers):
    with requests.Session() as session:
        session.headers.update(headers)
        response = session.post(url, json=body)
    return response.status_code, response.content.decode()


def by_urllib3_in_chunks(url, body, headers):
    with urllib3.PoolManager(headers=headers) as manager:
        response = manager.request("POST", url, body=iter([json.dumps(body).encode()]), chunked=True)
    return response.status, response.data.decode()


async def by_aiohttp(url, body, headers):
    origin, slash, path = url.partition("/v1")
    path, _, query = path.partition("?")
    async with (
        aiohttp.ClientSession(origin, headers=headers) as session,
        session.post(slash + path, json=body, params=query) as response,
    ):
        return response.status, (await response.read()).decode()


_PROGRAM = """
import http.client, json, os, sys, urllib.parse
variable, key, path, body, name = json.load(sys.stdin)
url = urllib.parse.urlsplit(os.environ[variable] + path)
connection = http.client.HTTPConnection(url.netloc)
headers = {name: "Bearer " * (name == "authorization") + os.environ[key], "x-shop": "own"}
connection.request("POST", f"{url.path}?{url.query}".rstrip("?"), json.dumps(body), headers)
response = connection.getresponse()
print(json.dumps([response.status, response.read().decode()]))
"""


async def by_a_program(url, body, headers):
    variable, key = (
        ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_API_KEY") if "/models/" in url else ("OPENAI_BASE_URL", "OPENAI_API_KEY")
    )
    command = rolecast.Command([sys.executable, "-I", "-S", "-c", _PROGRAM], stdin="{input}")
    given = [variable, key, url.removeprefix(os.environ[variable]), body, next(iter(headers))]
    return tuple(json.loads(await command(given)))


IN_PYTHON = [by_httpx, by_async_httpx2, by_requests, by_urllib3_in_chunks, by_aiohttp]
CLIENTS = [*IN_PYTHON, by_a_program]


async def post(client, *arguments):
    return await (client(*arguments) if asyncio.iscoroutinefunction(client) else asyncio.to_thread(client, *arguments))
