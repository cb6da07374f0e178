import sqlite3

import pytest
import structlog

import rolecast
from tests.searching import echo, numbers, problem, same, search


class NoRun:
    def __init__(self, models):
        pass


class BadRun(NoRun):
    def run(self):
        pass


def generator(models, given):
    yield given


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dataset": []}, "dataset is empty"),
        ({"dataset": "rows.csv"}, "load_dataset"),
        ({"dataset": [(1, 1), {"q": 1, "a": 1}]}, r"dataset\[1\] must be an \(input, expected\) pair"),
        ({"models": {}}, "at least one role"),
        ({"models": {"solver": []}}, "'solver' has no candidates"),
        ({"models": {"solver": "gpt-4o"}}, "must be a list"),
        ({"models": {"solver": ["a", "b", "a"]}}, "duplicate candidate 'a'"),
        ({"models": {"solver": [{"model": "a"}, {"model": "a"}]}}, "duplicate candidate 'a'"),
        ({"agent": lambda: 0}, r"agent must take \(models, input\)"),
        ({"agent": "my_agent"}, "agent must be a function"),
        ({"agent": generator}, "generator"),
        ({"agent": NoRun}, "needs a method run"),
        ({"agent": BadRun}, r"BadRun.run must take \(self, input\)"),
        ({"agent": BadRun({})}, "Pass the class"),
        ({"eval_fn": lambda actual: 1}, r"eval_fn must take \(expected, actual\)"),
        ({"eval_fn": None}, "eval_fn must be a function"),
    ],
)
def test_a_bad_problem_is_refused(change, message):
    parts = {"agent": echo, "models": {"solver": ["a"]}, "dataset": numbers(2), "eval_fn": same}
    with pytest.raises(rolecast.ConfigError, match=message):
        rolecast.Problem(**parts | change)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "bruteforce"}, "Did you mean 'brute_force'"),
        ({"method": 3}, "method must be"),
        ({"method": "random", "sample_fration": 0.5}, "Did you mean 'sample_fraction'"),
        ({"budget": 5}, "Did you mean 'budget_usd'"),
        ({"budget_usd": -1}, "budget_usd must be more than 0"),
        ({"budget_usd": float("nan")}, "budget_usd must be a finite number"),
        ({"goal": "cheapest"}, "Unknown goal"),
        ({"goal": "within"}, "needs a score"),
        ({"lambda_cost": -1}, "lambda_cost"),
        ({"timeout_s": 0}, "timeout_s"),
        ({"baseline": {"solver": "z"}}, "Unknown candidate for 'solver'"),
        ({"engine": {"max_concurrent": 0}}, "max_concurrent"),
        ({"engine": {"limits": {"a": 500}}}, "Limit"),
        ({"engine": {"model_prices": {"a": {"input": 1}}}}, "input_price"),
    ],
)
async def test_a_bad_search_is_refused_before_any_call(chat, options, message):
    with pytest.raises(rolecast.ConfigError, match=message):
        await search(problem(lambda models, given: chat.ask("a", given)), **options)
    assert chat.requests == []


async def test_a_space_too_large_to_list_or_wholly_excluded_is_refused():
    with pytest.raises(rolecast.ConfigError, match="Use method='auto'"):
        await search(problem(models={f"role{i}": list("abcdefghij") for i in range(7)}))
    with pytest.raises(rolecast.ConfigError, match="rules out every combination"):
        await search(problem(exclude=lambda models: True))


@pytest.mark.parametrize("name", ["no/such/folder/s.db", "file/s.db", "."])
async def test_an_unwritable_store_is_refused_before_any_call(chat, tmp_path, name):
    (tmp_path / "file").write_text("")
    with pytest.raises(rolecast.StoreError, match="cannot be opened"):
        await search(problem(lambda models, given: chat.ask("a", given)), engine={"store": tmp_path / name})
    assert chat.requests == []


async def test_using_a_search_outside_its_block_says_how():
    engine = rolecast.Engine()
    with pytest.raises(rolecast.RolecastError, match=r"async with engine\.search"):
        await engine.search(problem()).results()
    with pytest.raises(rolecast.RolecastError, match="not open"):
        await engine.search(problem()).__aenter__()


async def test_no_key_reaches_the_store_the_log_or_a_report(chat, tmp_path, monkeypatch):
    sent, in_environment, in_candidate = "only-on-the-wire-123", "only-in-the-environment", "only-in-a-candidate"
    monkeypatch.setenv("ACME_API_KEY", in_environment)
    chat.reply = lambda model, prompt: f"your key is {sent}"

    def agent(models, given):
        reply = chat.ask("a", given, headers={"authorization": f"Bearer {sent}"})
        if given % 2:
            raise PermissionError(f"bad key {sent} or {in_environment}")
        return f"{reply} {in_environment}"

    candidates = [{"model": "a", "api_key": in_candidate}, {"model": "a", "api_key": in_candidate + "2"}]
    with structlog.testing.capture_logs() as logs:
        results = await search(problem(agent, candidates), engine={"store": tmp_path / "s.db"})
    results.to_html(tmp_path / "report.html")
    written = b"".join(path.read_bytes() for path in tmp_path.iterdir()).decode("latin-1") + repr((logs, results))
    assert "bad key [redacted] or [redacted]" in results.errors[0].error
    assert sqlite3.connect(tmp_path / "s.db").execute("SELECT count(*) FROM evaluations").fetchone() == (20,)
    assert [key for key in (sent, in_environment, in_candidate) if key in written] == []
