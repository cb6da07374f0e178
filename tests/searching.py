"""Short ways to make a problem and run a search."""

import asyncio
import subprocess
import sys
from pathlib import Path

import rolecast
from tests.loopback import PRICES

ROOT = Path(__file__).parents[1]


def same(expected, actual):
    return expected == actual


def numbers(count):
    return [(i, i) for i in range(count)]


async def echo(models, given):
    return given


def problem(agent=echo, models="ab", count=10, eval_fn=same, **more):
    roles = models if isinstance(models, dict) else {"solver": list(models)}
    return rolecast.Problem(agent, roles, numbers(count), eval_fn, **more)


async def search(problem, method="brute_force", engine=None, **options):
    settings = {"model_prices": PRICES} | (engine or {})
    async with rolecast.Engine(**settings) as opened, opened.search(problem, method, **options) as running:
        return await running.results()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


def by_label(results):
    return {"/".join(combo.models.values()): combo for combo in results.combos}


def start(*args, cwd):
    """The command line in a process of its own."""
    command = [sys.executable, "-m", "rolecast", *map(str, args)]
    return subprocess.Popen(command, cwd=cwd, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def cli(*args, cwd, code=0):
    process = start(*args, cwd=cwd)
    out, err = process.communicate()
    assert process.returncode == code, out + err
    return out, err
