"""The commands for live traffic: `serve`, `status` and `withdraw`."""

from __future__ import annotations

import os
import signal
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from rolecast.cli import options
from rolecast.core.errors import ConfigError

if TYPE_CHECKING:
    from rolecast.live.proxy import Proxy

_Export = Annotated[Path | None, Option(help="The export of the rollout that is meant, if the store has several.")]
_WITH_STORE = "With --store: "


def serve(
    export: Annotated[Path | None, typer.Argument(help="A YAML export. With none, calls pass unchanged.")] = None,
    port: Annotated[int, Option(min=0, max=65_535, help="The port to listen on; 0 takes a free one.")] = 8400,
    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs ROLECAST_TOKEN.")] = "127.0.0.1",
    store: Annotated[
        str | None, Option(metavar="FILE|URL", help="Roll the export out, and keep the rollout in this store.")
    ] = None,
    margin: Annotated[
        float | None, Option(help=f"{_WITH_STORE}how much more often the pick may fail (default: 0.03).")
    ] = None,
    default: Annotated[float | None, Option(help=f"{_WITH_STORE}the score of a run that gets no outcome.")] = None,
    wait_s: Annotated[
        float | None, Option(help=f"{_WITH_STORE}how long to wait for an outcome (default: 3600).")
    ] = None,
    max_cost_ratio: Annotated[
        float | None, Option(help=f"{_WITH_STORE}withdraw a pick that costs over this many times today's (default: 1).")
    ] = None,
    max_slowdown: Annotated[
        float | None, Option(help=f"{_WITH_STORE}withdraw a pick that takes over this many times as long (default: 2).")
    ] = None,
    price: options.Prices = None,
    swap_untested: Annotated[
        bool, Option("--swap-untested", help="Also swap calls like none that was tested.")
    ] = False,
    record: Annotated[Path | None, Option(help="Add each LLM call to this file, as a log for init --log.")] = None,
    json: Annotated[bool, Option("--json", help="Print the address as JSON, and log in JSON lines.")] = False,
) -> None:
    """Run a proxy for a service in any language: record its LLM calls, apply a pick, or roll one out."""
    import asyncio

    try:
        from rolecast.live.proxy import Proxy, ProxySettings
    except ModuleNotFoundError as error:
        raise ConfigError('The proxy needs aiohttp. In a clone of rolecast, run: pip install ".[serve]"') from error
    from rolecast.cli import session
    from rolecast.live.apply import load_deployment
    from rolecast.live.experiment import Terms
    from rolecast.live.recording import Recording
    from rolecast.live.rollout import join

    terms = options.given(
        margin=margin, default=default, wait_s=wait_s, max_cost_ratio=max_cost_ratio, max_slowdown=max_slowdown
    )
    if store is None and (terms or price):
        raise ConfigError(f"--{next(iter(terms), 'price').replace('_', '-')} is for a rollout. Add --store FILE.")
    if store is not None and export is None:
        raise ConfigError("--store rolls out an export. Name it, as in: rolecast serve best.yaml --store live.db")
    settings = ProxySettings(host, port, os.environ)
    deployment = None if export is None else load_deployment(export, swap_untested=swap_untested)
    worker = None
    if deployment and (unclear := deployment.needs_stack()):
        raise ConfigError(
            "The proxy sees only models and prompts, and by those it cannot tell which calls are of the role "
            f"{unclear[0]!r}. Give its rule in {export} a prompt of its own, or use rolecast.rollout in Python."
        )
    session.configure_logs(json)
    with ExitStack() as exits:
        recording = exits.enter_context(Recording(record)) if record else None
        if deployment and export and store is not None:
            worker = join(deployment, export, store, Terms(**terms), options.prices(price))
            exits.callback(worker.close)
        _allow_many_connections()
        asyncio.run(_serve_until_stopped(Proxy(settings, deployment, worker, recording), json))


def status(
    store: options.StoreArgument = None,
    store_flag: options.Store = None,
    export: _Export = None,
    html: Annotated[Path | None, Option(help="Write a page with the evidence and the savings over time.")] = None,
    json: Annotated[bool, Option("--json", help="Print the status as JSON.")] = False,
) -> None:
    """Say how a rollout stands: the newest in the store, unless --export names another."""
    from rolecast.live.page import write_page
    from rolecast.live.stored import read_status

    found = read_status(options.one_store(store, store_flag), export)
    if html:
        write_page(found, html)
    if json:
        options.print_json(found.to_dict())
    else:
        typer.echo(f"{found}\n\nWrote {html}." if html else str(found))


def withdraw(
    store: options.StoreArgument = None,
    store_flag: options.Store = None,
    export: _Export = None,
    json: Annotated[bool, Option("--json", help="Print the newest rollout's status as JSON.")] = False,
) -> None:
    """End a store's rollouts for good. Within seconds, every process gives all runs today's models."""
    from rolecast.live.stored import withdraw_all

    ended = withdraw_all(options.one_store(store, store_flag), export)
    if json:
        options.print_json(ended[0].to_dict())
    else:
        typer.echo("\n\n".join(map(str, ended)))


async def _serve_until_stopped(proxy: Proxy, json: bool) -> None:
    import asyncio

    from rolecast.live.proxy import BASE_PATHS

    stopped = asyncio.Event()
    loop = asyncio.get_running_loop()
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda *_: loop.call_soon_threadsafe(stopped.set))
    async with proxy.listening() as url:
        bases = {name: f"{url}{path}" for path, name in BASE_PATHS.items()}
        if json:
            options.print_json({"url": url, "base_urls": bases}, indent=None)
        else:
            listed = options.columns([list(pair) for pair in bases.items()], "  ")
            typer.echo(f"Listening on {url}. Give your service these base URLs:\n{listed}")
            typer.echo("Have it name each conversation in the header x-rolecast-run.")
        await stopped.wait()


def _allow_many_connections() -> None:
    """Each open stream takes two file descriptors, and the usual soft limit is 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
