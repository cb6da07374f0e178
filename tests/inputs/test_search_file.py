import pytest

from rolecast.core.calls import Limit
from rolecast.core.choice import Choice
from rolecast.core.errors import ConfigError
from rolecast.core.roles import Role
from rolecast.inputs.search_file import read_search_file

CLEAN = """\
agent = "agent:answer"
scorer = { name = "numeric", abs_tol = 0.01 }
goal = "within:0.02"
budget_usd = 0.5
cache = false
store = "out/runs.db"
version = "v = 1,5 “True”"
exclude = [{ planner = "a", solver = "b" }]
baseline = { planner = "b", solver = "b" }

[dataset]
path = "data/q.csv"
input = ["question", "context"]

[models]
planner = ["a", "b"]
solver = ["b", { model = "c", temperature = 1 }]

[method]
name = "arm_elimination"
growth_factor = 3

[limits."gpt-4.1"]
rpm = 500

[model_prices]
a = { input_price = 1, output_price = 2.5 }
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "search.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_search_file(tmp_path / "search.toml")

    return read


def test_the_file_becomes_keywords_with_paths_beside_it(read, tmp_path):
    file = read(CLEAN)
    assert (file.folder, file.agent, file.command) == (tmp_path, "agent:answer", ())
    assert file.dataset.model_dump(exclude_none=True) == {
        "path": tmp_path / "data/q.csv",
        "input": ["question", "context"],
    }
    assert (dict(file.scorer), file.eval_fn) == ({"name": "numeric", "abs_tol": 0.01}, None)
    assert file.models == {"planner": ["a", "b"], "solver": ["b", {"model": "c", "temperature": 1}]}
    assert file.engine == {
        "store": tmp_path / "out/runs.db",
        "cache": False,
        "limits": {"gpt-4.1": Limit(rpm=500)},
        "model_prices": {"a": {"input_price": 1, "output_price": 2.5}},
    }
    assert file.search == {
        "goal": "within:0.02",
        "budget_usd": 0.5,
        "baseline": {"planner": "b", "solver": "b"},
        "method": "arm_elimination",
        "growth_factor": 3,
    }
    assert [file.excludes({"planner": planner, "solver": "b"}) for planner in "ab"] == [True, False]


def test_a_command_needs_few_keys(read):
    file = read(
        'command = ["node", "a.js", 3]\neval_fn = "m:f"\ndataset = "d.csv"\nupstreams.openai = "http://127.0.0.1:1"\n'
        '[models]\nagent = "a"'
    )
    assert (file.command, file.upstreams) == (("node", "a.js", "3"), {"openai": "http://127.0.0.1:1"})
    assert (file.eval_fn, file.models, file.engine, file.search) == ("m:f", {"agent": ["a"]}, {}, {})


def changed(**replacements):
    text = CLEAN
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


SAVED = {
    **{encoding: CLEAN.replace("\n", "\r\n").encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")},
    "other cases": changed(
        budget_usd="Budget-USD", models="MODELS", path="Path", rpm="RPM", input_price="inputPrice"
    ).replace("{ planner", "{ Planner"),
    "options in other cases": changed(numeric="Numeric", abs_tol="ABS_TOL", arm_elimination="Arm-Elimination"),
    "decimal commas": CLEAN.replace("0.", "0,").replace("2.5", "2,5"),
    "a quoted number": CLEAN.replace("0.5", '"0,5"').replace("500", '"500"').replace("= 3", '= "3"'),
    "python's False": CLEAN.replace(" false", "\xa0False"),
    "a word processor's quotes and spaces": CLEAN.replace('agent = "agent:answer"', "agent\xa0= “agent:answer”"),
    "a windows path": CLEAN.replace('"data/q.csv"', r"'data\q.csv'"),
    "a model's dot unquoted": CLEAN.replace('"gpt-4.1"', "gpt-4.1"),
    "a markdown fence": f"```toml\n{CLEAN}```",
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_type_it_reads_like_a_clean_one(read, how):
    assert read(SAVED[how]) == read(CLEAN)


MISTAKES = [
    ("budget_usd", "budget", "line 4: Unknown key 'budget' in the file. Did you mean 'budget_usd'"),
    ("rpm", "rmp", "line 24: Unknown key 'rmp' in limits of 'gpt-4.1'. Did you mean 'rpm'"),
    ("input =", "inputs =", "line 13: .*Did you mean 'input'"),
    ("cache = false", "Budget_USD = 9", "budget_usd is given twice"),
    ("cache = false", 'input = "q"', r"input belongs in a \[dataset\] table"),
    ("cache = false", 'cache = "no"', "line 5: cache must be true or false"),
    ("cache = false", "max_concurrent = 0", "max_concurrent must be a whole number"),
    ("cache = false", 'command = ["x"]', "Both agent and command"),
    ("cache = false", 'upstreams = { openai = "x" }', "upstreams goes with command"),
    ("cache = false", 'stdin = "{input}"', "stdin goes with command"),
    ("[models]", "[models]\nseed = 3", r"line 16: seed stands below a \[table\]"),
    ("[method]", "[method]\nmax_concurrent = 3", r"max_concurrent stands below a \[table\]"),
    ("2.5 }", "2.5 }\nseed = 3", r"seed stands below a \[table\]"),
    ("0.5", "1,000", "line 4: '1,000' could be 1.000 or 1000"),
    ("0.5", "$5", "line 4: this is not valid TOML.* a number has no unit"),
    ("0.5", "nan", "budget_usd must be a finite number"),
    ("0.5", "9" * 400, "budget_usd is too large"),
    ("within:0.02", "witin:0.02", "Unknown goal"),
    ('agent = "agent:answer"', "", "There is no agent"),
    ('agent = "agent:answer"', 'command = "node a.js"', "command must be a list"),
    ("agent:answer", "agent.py", "line 1: agent must name a module and a function"),
    ("data/q.csv", r"data\new.csv", r"TOML reads \\ as an escape"),
    ("data/q.csv", r"data\q.csv", "line 12: .* Write a path with /"),
    ('["a", "b"]', "[]", "The role 'planner' needs a list"),
    ('["a", "b"]', '"a, b"', "as a list"),
    ('[{ planner = "a"', '[{ planer = "a"', "Unknown role 'planer' in exclude. Did you mean 'planner'"),
    ('[{ planner = "a"', '[{ planner = "z"', "line 8: exclude names 'z', which is not a candidate"),
    ('{ planner = "b", ', "{ ", "baseline names no candidate for the role 'planner'"),
    ("0.5", "[" * 100 + "]" * 100, "limit of 64 levels"),
    ("0.5", "[" * 100_000, "limit of 64 levels"),
    ("cache", "a." * 100_000 + "b", "limit of 64 levels"),
    ("cache", "#" * 2**20, "limit of 1 MiB"),
]


@pytest.mark.parametrize(("old", "new", "message"), MISTAKES, ids=[message[:40] for *_, message in MISTAKES])
def test_a_mistake_gets_its_cause_and_fix(read, old, new, message):
    with pytest.raises(ConfigError, match=rf"search\.toml.*{message}"):
        read(CLEAN.replace(old, new, 1))


AS_IT_IS = """\
agent = "bot:answer"
inputs = { path = "log.csv", input = 0, tags = [1], encoding = "cp1250" }
scorer = { name = "rubric", model = "j", criteria = { tone = "Is kind.", metric = "Uses metres." } }
goal = "match:3"
score_range = [0, 100]
metric = "tone"
repeats = 3
tenant = "acme"
traces = false
assumed_output_tokens = 4000
store = "postgresql://me@localhost/runs"
baseline = { write = "low" }
exclude = [{ triage = "today", write = { model = "c", temperature = 0.5 } }]

[require]
"tone by lang" = ">=0,75"
latency_p95_s = "<=4"

[models]
triage = ["a"]
write = [{ model = "b", Effort = "Low", name = "low" }, { model = "c", temperature = 0.5 }]

[roles.triage]
Model = "today"
caller = "triage"

[roles.write]
otherwise = true
"""


def test_an_agent_as_it_is_has_rules_and_choices(read):
    file = read(AS_IT_IS)
    low, warm = Choice("b", effort="low", name="low"), Choice("c", temperature=0.5)
    assert file.roles == {"triage": Role("today", "triage"), "write": Role(otherwise=True)}
    assert file.models == {"triage": ["a"], "write": [low, warm]}
    assert [file.excludes({"triage": "today", "write": choice}) for choice in (low, warm)] == [False, True]
    assert (file.inputs.input, file.inputs.tags, file.inputs.encoding) == (0, [1], "cp1250")
    assert file.engine == {"store": "postgresql://me@localhost/runs", "traces": False, "assumed_output_tokens": 4000}
    assert file.search == {
        "goal": "match:3",
        "baseline": {"write": low},
        "metric": "tone",
        "require": {"tone by lang": ">=0.75", "latency_p95_s": "<=4"},
        "score_range": (0, 100),
        "repeats": 3,
        "tenant": "acme",
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("repeats = 3", 'dataset = "d.csv"', "Both dataset and inputs"),
        ("repeats = 3", 'tags = "lang"', "tags belongs in a"),
        ("repeats = 3", "repeats = 0", "line 7: repeats must be a whole number"),
        ("input = 0", "expected = 0", "Unknown key 'expected' in inputs"),
        ("[0, 100]", "100", "line 5: score_range must be the least and the most"),
        ('"<=4"', "4", "line 17: .*must be a sign and a number"),
        ('"<=4"', '"<=4,000"', "line 17: .*must be a sign and a number"),
        ('"<=4"', '"<=4"\nseed = 1', r"seed stands below a \[table\]"),
        ("Effort", "efort", "line 21: Unknown setting 'efort' .* Did you mean 'effort'"),
        ('"Low"', '"lo"', "Unknown effort 'lo'"),
        ("caller =", "calller =", "line 25: .* Did you mean 'caller'"),
        ('Model = "today"', 'model = ["a", "b"]', r"Candidates go under \[models\]"),
        ("otherwise = true", "seed = 1", r"seed stands below a \[table\]"),
        ('{ write = "low" }', '{ triage = "a" }', "baseline names no candidate for the role 'write'"),
    ],
)
def test_a_mistake_in_a_newer_key_gets_its_cause(read, old, new, message):
    with pytest.raises(ConfigError, match=rf"search\.toml.*{message}"):
        read(AS_IT_IS.replace(old, new, 1))


HEAD = 'agent = "a:b"\nscorer = "exact"\ninputs = "in.txt"\n'
MODELS = '[models]\nsolver = ["a", "b"]\n'
POLICIES = {"shop.refund": "hold", "store": "hold", "*": "read"}


@pytest.mark.parametrize(
    "tools",
    [
        '[tools]\n"shop.refund" = "hold"\nstore = "hold"\n"*" = "read"\n',
        '[Tools]\nshop.refund = "Hold"\nstore = " HOLD"\n"*" = "read"\n',
        '[tools]\nshop.refund = "hold"\nstore = "hold"\n* = "read"\n',
        '[tools]\nhold = ["shop.refund", "store"]\nread = ["*"]\n',
        '[tools]\n"*" = "read"\n[tools.store]\npolicy = "hold"\n[tools.shop.refund]\npolicy = "hold"\n',
    ],
)
def test_tool_policies_are_read_as_people_type_them(read, tools):
    assert read(HEAD + MODELS + tools).tools.to_dict() == POLICIES


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ('[tools]\nrefund = "block"\n', "line 7: .*'block'. Choose 'read'"),
        ('[tools]\nrefund = "hold"\nbudget_usd = 5\n', "budget_usd stands below a .table."),
        ('[tools]\nhold = ["refund"]\nread = ["refund"]\n', "'refund' is given two policies"),
    ],
)
def test_a_bad_tool_policy_gets_its_cause(read, tools, message):
    with pytest.raises(ConfigError, match=message):
        read(HEAD + MODELS + tools)


def test_a_role_that_was_deleted_from_models_leaves_the_baseline_too(read):
    roles = '[roles.triage]\nmodel = "a"\ncaller = "triage"\n[roles.solver]\nmodel = "a"\ncaller = "solve"\n'
    assert read(HEAD + 'baseline = { triage = "a", solver = "a" }\n' + MODELS + roles).baseline == {"solver": "a"}


def test_a_log_stands_for_the_agent_the_inputs_and_the_scorer(read, tmp_path):
    file = read('log = "traces.jsonl"\n' + MODELS)
    assert file.replays and file.log.path == tmp_path / "traces.jsonl"
    assert not read('agent = "a:b"\nscorer = "exact"\nlog = "traces.jsonl"\n' + MODELS).replays
    with pytest.raises(ConfigError, match="Both inputs and log"):
        read(HEAD + 'log = "traces.jsonl"\n' + MODELS)
