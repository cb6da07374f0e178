import json
import shutil

import pytest

import rolecast
from tests.searching import cli
from tests.traffic import texts, topic

pytest.importorskip("sklearn")

SEARCH = """command = ["sh", "-c", '''curl -sS "$OPENAI_BASE_URL/chat/completions" -d @- \
    -H "Authorization: Bearer $OPENAI_API_KEY" -H "Content-Type: application/json" | grep -oE 'right|wrong' ''']
stdin = '{{"model": "{{models[solver]}}", "messages": [{{"role": "user", "content": "{{input}}"}}]}}'
upstreams = {{ openai = "{url}/v1" }}
dataset = "rows.csv"
scorer = "exact"
max_cost_usd = 0.009
max_latency_s = 60
tenant = "acme"
max_concurrent = 3
[models]
solver = ["a", "b"]
[model_prices]
a = {{ input_price = 10, output_price = 20 }}
b = {{ input_price = 1, output_price = 2 }}
"""


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_a_command_agent_is_routed_from_a_search_file(chat, tmp_path):
    chat.reply = lambda model, prompt: "wrong" if model == "b" and topic(prompt) == "math" else "right"
    (tmp_path / "search.toml").write_text(SEARCH.format(url=chat.url))
    (tmp_path / "rows.csv").write_text("input,expected\n" + "".join(f"{text},right\n" for text in texts(50)))
    assert "Cannot write" in cli("route", "--out", "nowhere/router.json", cwd=tmp_path, code=2)[1]
    assert chat.requests == []

    found = json.loads(cli("route", "--json", cwd=tmp_path)[0])
    assert (found["kind"], found["gain"]["claimed"], found["path"]) == ("routed", True, "router.json")
    assert found["warnings"][0] == "Routing takes no account of max_latency_s."
    assert rolecast.load_router(tmp_path / "router.json").choose("a prime theorem of this matrix") == {"solver": "a"}

    out, _ = cli("route", "--max-cost-usd", "0.005", "--html", "report.html", cwd=tmp_path)
    assert out.startswith("Routing pays: +")
    page = (tmp_path / "report.html").read_text()
    assert page.index("<h1>Routing pays: +") < page.index('id="decision"') < page.index("Routed, on held-out inputs")
    assert len(chat.requests) == 100
