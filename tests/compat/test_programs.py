"""Programs written for agentopt-py, on the real openai SDK. They use nothing that it lacks unless they say so."""

import asyncio
import csv
import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import openai
import pytest
import yaml

import rolecast
from tests.loopback import CALL_USD, PRICES, SSL
from tests.selectors.worlds import needs_bayes

MODELS = {"planner": ["a", "b"], "solver": ["a", "b", "c"]}
BEST = {"planner": "b", "solver": "c"}
DATASET = [(f"q{i}", f"c:b:q{i}") for i in range(10)]
CLASSES = {
    "brute_force": "BruteForceModelSelector",
    "random": "RandomSearchModelSelector",
    "hill_climbing": "HillClimbingModelSelector",
    "arm_elimination": "ArmEliminationModelSelector",
    "epsilon_lucb": "EpsilonLUCBModelSelector",
    "threshold": "ThresholdBanditSEModelSelector",
    "lm_proposal": "LMProposalModelSelector",
    "bayesian": "BayesianOptimizationModelSelector",
}


class Agent:
    def __init__(self, models):
        self.client = openai.OpenAI(http_client=openai.DefaultHttpxClient(verify=SSL))
        self.models = models

    def run(self, text):
        with self.client:
            for role in ("planner", "solver"):
                messages = [{"role": "user", "content": text}]
                text = self.client.chat.completions.create(model=self.models[role], messages=messages)
                text = text.choices[0].message.content
        return text


def exact(expected, actual):
    return expected == actual


@pytest.fixture(autouse=True)
def _environment(chat, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{chat.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    chat.reply = lambda model, prompt: json.dumps(BEST) if model == "l" else f"{model}:{prompt}"


def selector(**options):
    defaults = {"agent": Agent, "models": MODELS, "eval_fn": exact, "dataset": DATASET, "method": "brute_force"}
    return rolecast.ModelSelector(**defaults | {"model_prices": PRICES} | options)


def test_the_quick_start_and_its_results(chat, capsys):
    results = selector().select_best(parallel=True, max_concurrent=50)
    results.print_summary()
    assert capsys.readouterr().out == str(results) != ""
    best = results.get_best()
    assert results.get_best_combo() == BEST
    assert (best.model_name, best.accuracy, best.num_samples, best.is_best) == ("planner=b + solver=c", 1, 10, True)
    assert best.price == pytest.approx(2 * CALL_USD)
    assert (best.input_tokens, best.total_output_tokens) == ({"b": 10_000, "c": 10_000}, 2_000)
    assert [(d.datapoint_index, d.score, d.output_tokens) for d in best.datapoint_results] == [
        (i, 1, {"b": 100, "c": 100}) for i in range(10)
    ]
    assert [result.accuracy for result in results] == [1, 0, 0, 0, 0, 0]
    assert results.get_by_attribute("combination") == results.results and results.get_best("other") is None
    assert len(chat.requests) == 2 * 10 + 6 * 10
    assert results.selection_cost == pytest.approx(80 * CALL_USD)
    assert results.selection_wall_time_seconds > best.latency_seconds > 0

    results.to_csv("all.csv")
    with open("all.csv", newline="") as file:
        assert [float(row["score"]) for row in csv.DictReader(file)] == [1, 0, 0, 0, 0, 0]
    results.plot_pareto("frontier.png")
    assert Path("frontier.png").read_bytes().startswith(b"\x89PNG")

    assert selector().select_best().get_best_combo() == BEST
    assert len(chat.requests) == 80


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("auto", {}),
        ("auto", {"n_initial": 4}),
        ("random", {"sample_fraction": 1.0, "seed": 42}),
        ("hill_climbing", {"max_iterations": 20, "num_restarts": 3, "patience": 3, "seed": None, "batch_size": 2}),
        ("arm_elimination", {"n_initial": 3, "growth_factor": 2.0, "confidence": 1.0}),
        ("epsilon_lucb", {"epsilon": 0.05, "n_initial": 2, "confidence": 1.0}),
        ("threshold", {"threshold": 0.5, "n_initial": None, "confidence": 1.0}),
        ("lm_proposal", {"proposer_model": "l", "dataset_preview_size": 2, "node_descriptions": {"solver": "Solves"}}),
        pytest.param("bayesian", {"batch_size": 2, "sample_fraction": 1.0}, marks=needs_bayes),
    ],
)
def test_each_method_finds_the_best_and_bills_every_call(chat, method, options):
    chosen = selector(method=method, **options)
    assert type(chosen).__name__ == CLASSES.get(method, "BaseModelSelector")
    results = chosen.select_best(parallel=method != "epsilon_lucb")
    assert results.get_best_combo() == BEST
    assert results.selection_cost == pytest.approx(len(chat.requests) * CALL_USD)


@pytest.mark.skipif(not importlib.util.find_spec("agentopt"), reason="needs agentopt-py, from the bench group")
def test_names_and_positional_arguments_are_agentopts():
    import inspect

    import agentopt.model_selection

    from rolecast import model_selection

    assert all(hasattr(rolecast, name) for name in agentopt.__all__)
    assert set(model_selection.__all__) == set(agentopt.model_selection.__all__)
    for name in ("BaseModelSelector", *CLASSES.values()):
        theirs = list(inspect.signature(getattr(agentopt, name)).parameters)
        assert list(getattr(rolecast, name)._positional) == theirs[4:]
    for name in ("LLMTracker", "SelectionResults"):
        methods = [key for key, value in vars(getattr(agentopt, name)).items() if inspect.isfunction(value)]
        assert all(hasattr(getattr(rolecast, name), key) for key in methods if not key.startswith("_"))


def test_a_class_takes_its_options_by_position():
    results = rolecast.RandomSearchModelSelector(Agent, MODELS, exact, DATASET, 0.3, 1, PRICES).select_best(True)
    assert [result.num_samples for result in results] == [10, 10]


@pytest.mark.parametrize("client", [openai.OpenAI, openai.AsyncOpenAI])
def test_the_proposers_own_client_is_used_and_billed(chat, monkeypatch, client):
    results = selector(method="lm_proposal", proposer_model="l", proposer_client=client()).select_best(True)
    assert [model for model, _ in chat.requests].count("l") == 1
    assert results.selection_cost == pytest.approx(21 * CALL_USD)


def test_an_unpriced_model_has_no_price_and_the_search_no_cost():
    results = selector(model_prices={"a": PRICES["a"]}, dataset=DATASET[:1]).select_best()
    assert results.selection_cost is None
    assert [result.model_name for result in results if result.price] == ["planner=a + solver=a"]


@dataclass
class Chat:
    model: str
    temperature: float = 0.0


class Prebuilt:
    def __init__(self, models):
        self.llm = models["solver"]

    def run(self, text):
        return self.llm.temperature


def test_prebuilt_objects_reach_the_agent_and_export_as_their_model():
    models = {"solver": [Chat("gpt-4o"), Chat("gpt-4o", 0.5), Chat("o3", 0.2)]}
    results = selector(agent=Prebuilt, models=models, eval_fn=lambda expected, actual: actual).select_best()
    assert results.get_best_combo() == {"solver": "gpt-4o (temperature=0.5)"}
    results.export_config("best.yaml")
    assert yaml.safe_load(Path("best.yaml").read_text())["model_list"][0]["litellm_params"]["model"] == "openai/gpt-4o"


def test_export_config_routes_each_model_once_and_keeps_names_as_text():
    odd = '=x, "y":\nz: 1'
    models = {"one": ["gpt-4o"], "two": ["gpt-4o"], "three": ["claude-haiku-4-5"], "four\nk: v": [odd]}
    results = selector(agent=lambda models, text: text, models=models).select_best()
    results.export_config("best.yaml", api_key_env_vars={"openai": "MY_KEY"})
    anthropic = {"model": "anthropic/claude-haiku-4-5", "api_key": "os.environ/ANTHROPIC_API_KEY"}
    assert yaml.safe_load(Path("best.yaml").read_text()) == {
        "model_list": [
            {"model_name": "gpt-4o", "litellm_params": {"model": "openai/gpt-4o", "api_key": "os.environ/MY_KEY"}},
            {"model_name": "claude-haiku-4-5", "litellm_params": anthropic},
            {"model_name": odd, "litellm_params": {"model": odd}},
        ]
    }


def test_nothing_is_picked_or_exported_when_the_agent_always_fails():
    results = selector(agent=lambda models, text: 1 / 0).select_best()
    assert results.get_best() is results.get_best_combo() is None
    assert "ZeroDivisionError" in str(results)
    with pytest.raises(rolecast.ConfigError, match="nothing to export"):
        results.export_config("best.yaml")


@pytest.mark.parametrize(("parallel", "most"), [(False, 1), (True, 4)])
async def test_works_inside_a_running_loop_at_the_asked_width(parallel, most):
    running, widths = set(), []

    async def agent(models, text):
        running.add(mine := object())
        await asyncio.sleep(0.002)
        widths.append(len(running))
        running.remove(mine)

    assert len(selector(agent=agent).select_best(parallel, max_concurrent=4)) == 6
    assert max(widths) == most


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "hyperband"}, "Unknown method"),
        ({"method": "random", "sample_fracton": 0.5}, "sample_fraction"),
        ({"method": "random", "sample_fraction": 2}, "at most 1"),
        ({"method": "lm_proposal", "proposer_client": "openai"}, "OpenAI client"),
        ({"dataset": []}, "empty"),
        ({"agent": None}, "agent"),
        ({"tracker": "cache"}, "LLMTracker"),
        ({"budget_usd": -1}, "budget_usd"),
        ({"model_prices": {"a": 1}}, "model_prices"),
    ],
)
def test_bad_arguments_fail_at_construction_and_leave_nothing(options, message):
    with pytest.raises(rolecast.ConfigError, match=message):
        selector(**options)
    assert not os.listdir()


def test_rolecasts_own_keywords_pass_through(chat):
    results = selector(budget_usd=20 * CALL_USD, exclude=lambda models: models["solver"] == "a").select_best(True)
    assert results.findings.stop_reason == "budget"
    assert 0 < len(chat.requests) <= 20
    assert not any("solver=a" in result.model_name for result in results)


def test_a_search_leaves_the_http_clients_and_signals_as_they_were():
    before = httpx.Client._send_single_request, signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    tracker = rolecast.LLMTracker(cache_dir=None)
    tracker.start()
    selector(tracker=tracker, dataset=DATASET[:1]).select_best()
    after = httpx.Client._send_single_request, signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    assert after == before
    assert not os.listdir()


INTERRUPTED = """
import os, pathlib, time
from rolecast import ModelSelector

def agent(models, text):
    pathlib.Path(f"began-{text}").touch()
    while not os.path.exists("release"):
        time.sleep(0.01)
    time.sleep(0.05)

dataset = [(i, None) for i in range(2000)]
selector = ModelSelector(agent, {"solver": ["only-model"]}, lambda e, a: 1, dataset, "brute_force")
print("returned", selector.select_best(parallel=True, max_concurrent=3).get_best().num_samples)
"""


@pytest.mark.parametrize(
    ("signals", "code", "said"),
    [
        ([signal.SIGINT], 0, "returned"),
        ([signal.SIGTERM], 128 + signal.SIGTERM, "only-model"),
        ([signal.SIGTERM, signal.SIGINT], None, ""),
    ],
)
def test_one_signal_drains_and_a_second_exits(signals, code, said):
    def interruptible():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [sys.executable, "-c", INTERRUPTED]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=interruptible) as process:
        try:
            while len(list(Path().glob("began-*"))) < 3 and process.poll() is None:
                time.sleep(0.02)
            for number in signals:
                process.send_signal(number)
                time.sleep(0.3)
            if len(signals) == 1:
                Path("release").touch()
            output = process.communicate(timeout=100)[0]
        finally:
            process.kill()
    began = len(list(Path().glob("began-*")))
    assert began < 2000 and said in output
    assert process.returncode == code if code is not None else process.returncode != 0
    assert ("returned" in output) == (f"returned {began}\n" in output) == (code == 0)
