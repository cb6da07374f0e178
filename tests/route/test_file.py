import asyncio
import json
import subprocess
import sys

import pytest

import rolecast
from tests.traffic import HALFWAY_USD, route, texts, traffic

SECRET = "sk-0123456789abcdefghij"


@pytest.fixture(scope="module")
def router():
    return asyncio.run(route(traffic([f"{text} {SECRET}" for text in texts(80)]), max_cost_usd=HALFWAY_USD))


def test_a_saved_router_chooses_alike_without_the_engine_and_holds_no_input(router, tmp_path):
    router.save(path := tmp_path / "router.json")
    code = """import json, sys, rolecast
router = rolecast.load_router(sys.argv[1])
heavy = [name for name in ("sklearn", "scipy", "sqlite3", "rolecast.engine") if name in sys.modules]
print(json.dumps([heavy, router.to_dict(), [router.choose(text) for text in sys.argv[2:]]]))"""
    new = texts(100, seed=5)
    printed = subprocess.run([sys.executable, "-c", code, path, *new], capture_output=True, check=True).stdout
    assert json.loads(printed) == [[], router.to_dict(), [router.choose(text) for text in new]]
    assert router.kind == "routed"
    assert not any(word in path.read_text() for word in (SECRET, "theorem"))


async def test_candidates_come_back_as_they_were_less_their_credentials(tmp_path):
    async def agent(models, text):
        rolecast.charge(0.01)

    models = {"a": [rolecast.Choice("m", effort="low")], "b": [{"model": "m", "api_key": SECRET}], "c": [None]}
    router = await route(rolecast.Problem(agent, models, [("x", 1)], lambda *_: 1))
    assert router.choose("x") == {role: listed[0] for role, listed in models.items()}
    router.save(path := tmp_path / "router.json")
    assert rolecast.load_router(path).choose("x") == {"a": models["a"][0], "b": {"model": "m"}, "c": None}
    assert SECRET not in path.read_text()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: {"solver": "small"}, "is not a router"),
        (lambda file: file | {"rolecast_router": 2}, "cannot read"),
        (lambda file: file | {"fixed": 5}, "damaged"),
        (lambda file: file | {"combinations": file["combinations"][:1]}, "damaged"),
        (lambda file: file | {"words": "nonsense"}, "damaged"),
        (lambda file: file | {"tags": {"lang": ["de"]}}, "damaged"),
        (lambda file: file | {"model": file["model"] | {"weights": file["model"]["weights"][:400]}}, "cut short"),
        (lambda file: file | {"model": file["model"] | {"price": float("nan")}}, "model.price"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(router, tmp_path, damage, message):
    router.save(path := tmp_path / "router.json")
    path.write_text(json.dumps(damage(json.loads(path.read_text()))))
    with pytest.raises(rolecast.ConfigError, match=message):
        rolecast.load_router(path)


def test_a_run_whose_choice_fails_gets_the_fixed_one(router, chat, caplog):
    with rolecast.apply(router) as applied, applied.routing("a prime theorem", tags=7), rolecast.role("solver"):
        chat.ask("today", "x")
    assert chat.requests == [("small", "x")]
    assert "tags must map" in caplog.text
