import functools
import sys
from datetime import date, timedelta

import pytest

import rolecast
from rolecast.core.tools import Action
from rolecast.engine.names import Identity
from rolecast.identity.fingerprint import content
from rolecast.identity.hashing import digest
from rolecast.identity.walk import Walk
from tests.identity import sample


@pytest.fixture
def load(tmp_path):
    """Runs source as a file of its own, and gives its variables."""

    def load(source):
        path = tmp_path / f"agent_{len(list(tmp_path.iterdir()))}.py"
        path.write_text(source)
        scope = {"__name__": "users_module", "path": path}
        exec(compile(source, str(path), "exec"), scope)
        return scope

    return load


def test_every_python_gives_the_same_names():
    """These were taken on Python 3.11 to 3.15. Stores hold such names, so a change here drops users' scores."""
    assert Walk(sample.Agent).version() == "788ddd5206b3382b8da07040"
    assert [Walk(scorer).version() for scorer in sample.SCORERS] == [
        "d32c1f2156328ca941fa58cf",
        "fe247534b519ea584a57708d",
    ]
    assert digest(content(sample.ROW)) == "96f75cdabdf63a80585338b9"


HELD = """
class Agent:
    def __init__(self):
        self.prompt = "Be brief."
        self.temperature = 0.5
    def __call__(self, models, given):
        {call}
        return self.prompt, self.temperature
    def other(self, x):
        {other}
agent = Agent()
"""


@pytest.mark.parametrize(("old", "new"), [("Be brief.", "Be thorough."), ("0.5", "0.7")])
@pytest.mark.parametrize(
    ("call", "other"),
    [
        ("given.prompt = self.prompt; given.temperature = self.temperature", "pass"),
        ("pass", "x.prompt = 'a'; x.temperature = 1"),
        ("pass", "self.prompt = x; self.temperature = x"),
        ("self.prompt = self.prompt.strip()", "pass"),
        ("given.prompt += '!'", "self.client.temperature = self.temperature"),
    ],
)
def test_a_setting_counts_though_something_of_its_name_is_assigned(load, call, other, old, new):
    source = HELD.format(call=call, other=other)
    assert Walk(load(source)["agent"]).version() != Walk(load(source.replace(old, new))["agent"]).version()


def test_a_global_prompt_counts_though_the_code_assigns_it(load):
    source = "PROMPT = 'one'\ndef agent(models, given):\n    global PROMPT\n    PROMPT = PROMPT.strip()\n"
    assert Walk(load(source)["agent"]).version() != Walk(load(source.replace("one", "two"))["agent"]).version()


STATEFUL = """
client = None
class Agent:
    runs = 0
    def __init__(self):
        self.calls, self.peak, self.last, self.ready = 0, 0, "", False
    def __call__(self, models, given):
        global client
        client = client or object()
        Agent.runs += 1
        self.calls += 1
        self.peak = max(self.peak, self.calls)
        self.last = given
        if not self.ready:
            self.ready = True
agent = Agent()
"""


def test_running_an_agent_that_keeps_state_does_not_change_its_version(load):
    agent = load(STATEFUL)["agent"]
    before = Walk(agent).version()
    agent({}, "a question")
    assert Walk(agent).version() == before


def test_layout_comments_and_the_agents_own_name_do_not_count(load):
    one = load("def agent(models, given):\n    return max(given, 'a')\n")["agent"]
    other = load('\n\ndef bot(models,\n  given):\n  # why\n  return max(\n    given, "a",\n  )\n')["bot"]
    assert Walk(one).version() == Walk(other).version()


def test_lambdas_on_one_line_are_told_apart(load):
    source = "fs = [lambda x: x + 1, lambda x: x - 1, lambda x: lambda: x + 1, lambda x: 1, lambda x: 2]\n"
    functions = load(source)["fs"]
    assert len({Walk(function).version() for function in functions}) == 5
    assert Walk(functions[1]).version() == Walk(load("f = lambda x: x - 1\n")["f"]).version()


def test_code_whose_file_was_edited_after_its_import_does_not_pass_for_the_new_code(load):
    source = "def agent(models, given):\n    return 'unique to this test: old'\n"
    running = load(source)
    running["path"].write_text(source.replace("old", "newer"))
    assert Walk(running["agent"]).version() != Walk(load(source.replace("old", "newer"))["agent"]).version()


def identity(agent=sample.Agent, eval_fn=sample.SCORERS[0], models=("m",), row="q", **options):
    return Identity(rolecast.Problem(agent, {"solver": models}, [(row, "a")], eval_fn, **options))


@pytest.mark.parametrize("version", [None, "v1"])
def test_a_new_scorer_leaves_the_agents_version(version):
    before, after = identity(version=version), identity(eval_fn=sample.SCORERS[1], version=version)
    assert before.agent_version == after.agent_version
    assert before.scorer_version != after.scorer_version


def test_a_given_version_stands_for_the_agents_code_and_renews_both():
    first, edited, second = identity(version="1"), identity(max, version="1"), identity(version="2")
    assert (first.agent_version, first.scorer_version) == (edited.agent_version, edited.scorer_version)
    assert first.agent_version != second.agent_version and first.scorer_version != second.scorer_version
    assert first.released == "user:1"


@pytest.mark.parametrize("version", [None, "v1"])
def test_the_rules_for_roles_count_in_the_agents_version(version):
    def named(**roles):
        return identity(len, roles=roles, version=version)

    solver, critic = rolecast.Role("m", "solve"), rolecast.Role(prompt="Check")
    first = named(solver=solver, critic=critic)
    edited = [
        named(solver=solver),
        named(solver=rolecast.Role("m", "answer"), critic=critic),
        named(solver=solver, critic=rolecast.Role(prompt="Check it")),
        named(solver=critic, critic=solver),
    ]
    assert len({found.agent_version for found in (first, *edited)}) == 5
    assert {found.scorer_version for found in edited} == {first.scorer_version}
    moved = named(critic=critic, solver=rolecast.Role("m", "solve", site="bot.py:9"))
    assert moved.agent_version == first.agent_version
    assert first.released != identity(version=version).released  # format 1 never rewrote a call


def test_the_name_in_a_mark_counts_in_the_agents_version(load):
    source = "import rolecast\nNAME = {!r}\ndef agent(given):\n    return given\nagent = rolecast.role(NAME)(agent)"
    versions = [Walk(load(source.format(name))["agent"]).version() for name in ("plan", "plan", "write")]
    assert versions[0] == versions[1] != versions[2]


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="format 1 has other names on each Python")
def test_the_names_of_format_1_lead_to_todays(monkeypatch):
    """The old names were taken from the released code."""
    monkeypatch.setenv("OPENAI_API_KEY", "lm-studio")
    monkeypatch.setattr(sample, "__name__", "tests.core.identity.sample")  # format 1 counted a class's module
    found = identity(models=["m", "lm-studio/qwen3", sample.SCORERS[1]], row=sample.ROW)
    assert found.released == "843206c5d5cea37dda2e1acb"
    assert found.released_keys == dict(
        zip(
            ["[redacted]/qwen3@9461d607d69731700b50e02d", "<lambda>@0c65e161267865c0b30829da"],
            found.candidate_keys["solver"][1:],
            strict=True,
        )
    )
    assert found.released_datapoints == {"e9d8635acab292baa8cf67c9": found.datapoint_keys[0]}


SCORER = """
import dataclasses, functools
@dataclasses.dataclass
class Limits:
    most: int = 0
class Scorer:
    def __init__(self, words):
        self.words, self.seen = words, {}
    def __call__(self, expected, actual):
        self.seen[actual] = True
        return actual in self.words
def among(words, expected, actual, log=[], more=()):
    log.append(actual)
    return expected == actual or bool(words)
def make(words):
    return lambda expected, actual: actual in words
WORDS = {"banned": ["one"], "api_key": "key-1"}
"""


@pytest.mark.parametrize(
    "scorer",
    [
        "functools.partial(among, ['one'])",
        "functools.partial(among, [], log=[], more={'one'})",
        "functools.partial(among, Limits(len('one')))",
        "functools.partial(among, [lambda text: text == 'one'])",
        "Scorer(['one'])",
        "make({'one': 1})",
        "lambda expected, actual: actual in WORDS['banned']",
    ],
)
def test_data_that_a_scorer_reads_is_in_its_version_and_what_it_writes_is_not(load, scorer):
    source = f"{SCORER}scorer = {scorer}\n"
    used, edited, rekeyed = (
        load(text)["scorer"] for text in (source, source.replace("one", "three"), source.replace("key-1", "key-2"))
    )
    before = identity(eval_fn=used).scorer_data
    used("a", "b")
    assert before == identity(eval_fn=used).scorer_data == identity(eval_fn=rekeyed).scorer_data
    assert before != identity(eval_fn=edited).scorer_data


def test_state_that_the_agent_writes_for_its_scorer_is_in_no_version(load):
    scope = load("DB = {}\ndef agent(models, given):\n    DB[given] = 1\nscorer = lambda expected, actual: len(DB)\n")
    before = identity(scope["agent"], scope["scorer"]).scorer_data
    scope["agent"]({}, "q")
    assert identity(scope["agent"], scope["scorer"]).scorer_data == before


def test_a_date_put_into_a_constant_at_import_is_no_change_but_one_typed_in_the_code_is(load):
    def version(value, source="def agent(models, given):\n    return SETTING\n"):
        scope = load(source)
        scope.setdefault("SETTING", value)
        return identity(scope["agent"]).agent_version

    today, tomorrow = date.today(), date.today() + timedelta(1)
    assert version("Today is 2030-01-01. Be brief.") == version("Today is 2030-01-02. Be brief.")
    assert version("Today is 2030-01-01. Be brief.") != version("Today is 2030-01-01. Be kind.")
    assert (version(today), version(str(today))) == (version(tomorrow), version(str(tomorrow)))
    for old, new in [
        (date(2001, 1, 1), date(2001, 1, 2)),
        ("2001-01-01", "2001-01-02"),
        ("a/2001-01-01", "a/2001-01-02"),
    ]:
        assert version(old) != version(new)
    typed = "SETTING = 'Refund until 2030-01-01.'\ndef agent(models, given):\n    return SETTING\n"
    assert version(None, typed) != version(None, typed.replace("01.", "02."))


@pytest.mark.parametrize("version", [None, "v1"])
def test_tool_policies_count_unless_every_tool_runs(version):
    policies = None, "run", {"refund": "run"}, "read", {"refund": "hold"}, {"refund": "hold", "*": "read"}
    versions = [identity(tools=tools, version=version).agent_version for tools in policies]
    assert (len(set(versions[:3])), len(set(versions))) == (1, 4)


def test_a_logs_actions_are_part_of_a_datapoint():
    def key(*amounts):
        problem = rolecast.Problem(sample.Agent, {"solver": ["m"]}, [("q", "a")], sample.SCORERS[0])
        problem.dataset[0]._actions = tuple(Action("refund", {"usd": usd}) for usd in amounts)
        return Identity(problem).datapoint_keys[0]

    assert len({key(), key(5), key(6)}) == 3
    assert key() == identity().datapoint_keys[0]


def test_a_choice_has_the_names_that_format_2_gave_it():
    """These were taken from the released code. A field that is added to `Choice` must not change them."""
    choice = rolecast.Choice("m", effort="low")
    found = identity(models=[(choice, 1), {"m": choice}])
    assert found.candidate_keys["solver"] == [
        "m (effort=low)+1@c7b02f2f96be1c667c1e6dc7",
        "dict@f4120804bf41f3dad5869ac5",
    ]
    assert content(choice) == "Choice[[Choice],['m','low',None,None,None,None,None,None,None,None],None,None]"
    assert Walk(functools.partial(max, choice)).version() == "d48047ba41243d0f76b29e80"
