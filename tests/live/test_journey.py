"""The Node example, unedited, from the proxy's recording to a promoted rollout."""

import json
import os
import re
import subprocess

from tests.commands import EXAMPLE, needs_node
from tests.searching import cli

# Node takes far longer to start than the agent to run, so one process imports the agent afresh for each customer.
CUSTOMERS = """
const [agent, proxy, first, count] = process.argv.slice(1);
for (let n = Number(first); n < Number(first) + Number(count); n++) {
  process.argv[2] = `What is ${n} plus ${n}?`;
  process.env.OPENAI_CUSTOM_HEADERS = `x-rolecast-run: customer-${n}`;
  let said = "";
  process.stdout.write = (text) => (said += text);
  await import(`file://${agent}?${n}`);
  const body = JSON.stringify({ run: `customer-${n}`, score: Number(said === String(2 * n)) });
  await (await fetch(`${proxy}/outcomes`, { method: "POST", body })).text();
}
"""


def model(name, prompt):
    if '"verdict"' in prompt:  # a judge is asked only about texts that differ, and here those are wrong
        return json.dumps({"reason": "It is about another sum.", "verdict": "incorrect"})
    number = int(re.search(r"\d+", prompt)[0])
    return f"Take {number}, and add it to itself." if prompt.startswith("Plan") else str(2 * number)


def customers(proxy, first, count):
    command = ["node", "--input-type=module", "-e", CUSTOMERS, EXAMPLE / "agent.js", proxy, str(first), str(count)]
    subprocess.run(command, env=os.environ | {"OPENAI_BASE_URL": f"{proxy}/openai/v1"}, check=True)


@needs_node
def test_a_node_service_is_recorded_searched_rolled_out_and_promoted(chat, serve, tmp_path, monkeypatch):
    chat.reply = model
    monkeypatch.setenv("OPENAI_BASE_URL", f"{chat.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "simulated-key")
    customers(serve("--record", tmp_path / "calls.jsonl"), 100, 80)
    serve.stop()
    [todays] = {name for name, _ in chat.requests}

    found = json.loads(cli("init", "--log", "calls.jsonl", "--json", cwd=tmp_path)[0])
    assert (len(found["roles"]), len(chat.requests)) == (2, 160)
    searched = json.loads(cli("run", "search.toml", "--goal", "match:0.2", "--json", cwd=tmp_path)[0])
    assert (searched["decision"]["status"], searched["decision"]["scope"]) == ("proven", "steps")
    cli("report", "--yaml", "best.yaml", cwd=tmp_path)

    chat.requests.clear()
    customers(serve(tmp_path / "best.yaml", "--store", tmp_path / "live.db", "--margin", 0.2), 1_000, 400)
    serve.stop()
    status = json.loads(cli("status", "live.db", "--json", cwd=tmp_path)[0])
    assert (status["state"], status["runs"], status["pick"]["score"]) == ("promoted", 400, 1)
    assert status["saved_usd"] > 0
    assert {name for name, _ in chat.requests} == {todays, *searched["best"]["models"].values()}
