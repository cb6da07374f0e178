"""`python -m rolecast.demo`: the simulated provider by itself, for following the guide with no API key."""

from __future__ import annotations

import threading
from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from rolecast.demo.provider import serving


def main(
    port: Annotated[int, typer.Option(min=0, max=65_535, help="The port to listen on; 0 takes a free one.")] = 8401,
) -> None:
    """Serve a simulated OpenAI-style provider on 127.0.0.1, until you press Ctrl-C. It accepts any key."""
    with suppress(KeyboardInterrupt), ExitStack() as exits:
        try:
            url = exits.enter_context(serving(port))
        except OSError as error:
            raise typer.BadParameter(f"{error.strerror}. Choose another port.", param_hint="--port") from None
        typer.echo(f"A simulated provider is listening on {url}. Press Ctrl-C to stop it.")
        threading.Event().wait()


if __name__ == "__main__":
    typer.run(main)
