"""Downloads two real models, and serves them on 127.0.0.1 with llama.cpp."""

import argparse
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
from convert import convert

MODELS = {"smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct"}
# A local model has no list price. These are made up, in proportion to size, so that cost can break a tie.
PRICES = {
    "smollm2-135m": {"input_price": 0.135, "output_price": 0.135},
    "smollm2-360m": {"input_price": 0.36, "output_price": 0.36},
}
COUNTERS = {"input_tokens": "llamacpp:prompt_tokens_total", "output_tokens": "llamacpp:tokens_predicted_total"}


@contextlib.contextmanager
def models_served(description):
    """Reads the command line, and points the openai SDK at the server."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--models-dir", type=Path, default=Path.home() / ".cache" / "rolecast-example")
    parser.add_argument("--threads", type=int, default=-1, help="CPU threads for each model (default: all)")
    options = parser.parse_args()
    if not shutil.which("llama-server"):
        sys.exit("llama-server is not on PATH. Install llama.cpp, from conda-forge or Homebrew.")
    options.models_dir.mkdir(parents=True, exist_ok=True)
    for name, repository in MODELS.items():
        if not (target := options.models_dir / f"{name}.gguf").exists():
            print(f"Downloading and converting {repository}", file=sys.stderr)
            convert(repository, target)
    with serve(options.models_dir, options.threads) as url:
        os.environ.update(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="none")
        yield url


@contextlib.contextmanager
def serve(models_dir, threads):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = ["llama-server", "--models-dir", models_dir, "--offline", "--host", "127.0.0.1", "--port", port]
    # The server's counter leaves out prompt tokens that it reuses, so reuse is switched off.
    command += ["--metrics", "--no-cache-prompt", "--ctx-size", 1024, "--parallel", 1, "--threads", threads]
    log = models_dir / "server.log"
    with log.open("w") as output, subprocess.Popen(map(str, command), stdout=output, stderr=output) as server:
        try:
            deadline = time.monotonic() + 60
            while not is_up(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"llama-server did not start. See {log}.")
                time.sleep(0.2)
            counted_by_server(url)  # loads the models, so that loading is not taken for latency
            yield url
        finally:
            server.terminate()


def is_up(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"{url}/health").is_success
    return False


def counted_by_server(url):
    """The server's own running totals, which do not come from the replies that rolecast reads."""
    counts = {}
    for model in MODELS:
        text = httpx.get(f"{url}/metrics", params={"model": model}, timeout=300).raise_for_status().text
        metrics = dict(line.split() for line in text.splitlines() if line.startswith("llamacpp:"))
        counts |= {(model, kind): round(float(metrics[counter])) for kind, counter in COUNTERS.items()}
    return counts
