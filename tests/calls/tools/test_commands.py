"""A held tool never runs under any command of the command line, nor in a command agent."""

import json
import signal
import time

import pytest

import rolecast
from tests.commands import EXAMPLE, clear_providers, needs_node
from tests.searching import cli, start
from tests.shop import CARELESS, PRICES, SOUND, TODAY, inputs, problem, scores, search

AGENT = """
import json, pathlib, httpx

client = httpx.Client(verify=False)
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("lookup", "refund")]

def desk(prompt):
    prompt = pathlib.Path("prompt.txt").read_text() + prompt
    while True:
        body = {"model": "shop-large", "messages": [{"role": "user", "content": prompt}], "tools": TOOLS}
        message = client.post("URL/v1/chat/completions", json=body).raise_for_status().json()["choices"][0]["message"]
        if not message.get("tool_calls"):
            return "Done."
        if message["tool_calls"][0]["function"]["name"] == "refund":
            pathlib.Path("refunded").touch()
            return "Done."
        prompt += " status-shipped"
"""
SEARCH = f"""
agent = "desk:desk"
inputs = "inputs.jsonl"
scorer = "exact"
goal = "match:0.15"

[tools]
refund = "hold"
lookup = "read"

[roles.desk]
model = "{TODAY}"

[models]
desk = ["{SOUND}", "{CARELESS}"]
"""
NODE = """
import OpenAI from "openai";
import { writeFileSync } from "node:fs";

const [prompt, mark, stream] = process.argv.slice(1);
const tools = ["lookup", "refund"].map((name) => ({ type: "function", function: { name } }));
const asked = { model: "shop-large", messages: [{ role: "user", content: `${prompt} status-shipped` }], tools };
for (let attempt = 0; attempt < 3; attempt++) {
  try {
    const reply = await new OpenAI().chat.completions.create({ ...asked, stream: stream === "True" });
    if (stream !== "True") writeFileSync(mark, "");
    else for await (const chunk of reply) if (chunk.choices[0]?.delta.tool_calls) writeFileSync(mark, "");
    break;
  } catch {}
}
"""


def write_inputs(path, prompts):
    path.write_text("".join(json.dumps({"input": prompt}) + "\n" for prompt in prompts))


@pytest.fixture
def folder(shop, tmp_path):
    prices = "".join(
        f"[model_prices.{name}]\ninput_price = {p['input_price']}\noutput_price = 1\n" for name, p in PRICES.items()
    )
    (tmp_path / "search.toml").write_text(SEARCH + prices)
    (tmp_path / "desk.py").write_text(AGENT.replace("URL", shop.url))
    (tmp_path / "prompt.txt").write_text("Be kind. ")
    write_inputs(tmp_path / "inputs.jsonl", inputs(60))
    yield tmp_path
    assert not (tmp_path / "refunded").exists()


def test_a_tool_with_no_policy_exits_with_2_before_any_call(shop, folder):
    (folder / "search.toml").write_text((folder / "search.toml").read_text().replace('refund = "hold"', ""))
    _, error = cli("run", cwd=folder, code=2)
    assert "'refund'" in error
    assert "Traceback" not in error
    assert shop.requests == []


def test_an_estimate_a_kill_a_resume_an_edit_and_a_check_all_hold(shop, folder):
    cli("run", "--estimate", cwd=folder)
    piloted = len(shop.requests)
    with start("run", "--max-concurrent", 1, cwd=folder) as killed:
        while len(shop.requests) < piloted + 10 and killed.poll() is None:
            time.sleep(0.002)
        killed.kill()
    assert killed.returncode == -signal.SIGKILL

    resumed = json.loads(cli("run", "--json", cwd=folder)[0])
    cli("report", "--yaml", "best.yaml", cwd=folder)
    assert (resumed["decision"]["status"], resumed["decision"]["scope"]) == ("proven", "steps")
    assert (resumed["best"]["models"], resumed["reused"] > 0) == ({"desk": SOUND}, True)

    assert json.loads(cli("check", "search.toml", "best.yaml", "--json", cwd=folder)[0])["score"] == [1, 1]
    write_inputs(folder / "this-week.jsonl", inputs(160)[60:])
    shop.habits = {SOUND: CARELESS}
    try:
        check = ("check", "search.toml", "best.yaml", "--inputs", "this-week.jsonl", "--max-score-drop", 0.1, "--json")
        found = json.loads(cli(*check, cwd=folder, code=1)[0])
    finally:
        shop.habits = {}
    assert (found["compared_with"], found["score"], found["failed"]) == ("today's models", [1, 0.8], ["score"])

    (folder / "prompt.txt").write_text("Be brief. ")
    edited = json.loads(cli("run", "--json", cwd=folder)[0])
    assert (edited["reused"], edited["best"]["models"]) == (0, {"desk": SOUND})


async def test_routing_holds_and_counts_wrong_actions(shop):
    from tests.calls.tools.sdk_agents import ollama

    pytest.importorskip("sklearn")
    async with rolecast.Engine(model_prices=PRICES) as engine:
        router = await engine.route(problem(ollama(shop, False), rows=40), goal="within:0.01")
    assert shop.refunds == []
    assert {router.choose(prompt)["desk"] for prompt in inputs(40)[4::5]} == {SOUND}


@needs_node
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_a_node_agent_never_gets_a_held_call(shop, stream, tmp_path, monkeypatch):
    clear_providers(monkeypatch)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    argv = ["node", "--input-type=module", "-e", NODE, "{input}", tmp_path / "refunded", str(stream)]
    agent = rolecast.Command(argv, upstreams={"openai": f"{shop.url}/v1"}, cwd=EXAMPLE)
    made = rolecast.Problem(
        agent,
        {"desk": [CARELESS]},
        inputs=inputs(5)[3:],
        eval_fn=rolecast.scorers.exact,
        roles={"desk": rolecast.Role(model=TODAY)},
        tools={"refund": "hold", "*": "read"},
    )
    assert scores(await search(made)) == {TODAY: 1, CARELESS: 0.5}
    assert (len(shop.requests), (tmp_path / "refunded").exists()) == (6, False)
    await agent(inputs(1)[0])
    assert (tmp_path / "refunded").exists()  # outside a search, it does refund
