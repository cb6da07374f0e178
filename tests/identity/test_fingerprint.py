import collections
import dataclasses
import functools
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rolecast import scorers
from rolecast.identity.candidates import name_candidates
from rolecast.identity.fingerprint import content
from rolecast.identity.released import ReleasedWalk
from rolecast.identity.walk import Walk

SOURCE = """
import functools, re, string
PROMPT = "Be brief."
WORDS = frozenset({"yes", "no", "maybe"})
PATTERN = re.compile("a+")
API_KEY = "first"
SECRETARY_PROMPT = string.Template("Greet $name")
calls = 0
log = []

def helper(text, times=2):
    return text * times

def make(tone):
    @functools.cache
    def agent(models, given):
        global calls
        calls += 1
        log.append((API_KEY, SECRETARY_PROMPT))
        return helper(PROMPT + tone) in WORDS and given in {"x", "y", "z"} and PATTERN and Tool().use()
    return agent

class Tool:
    "Looks a word up."
    retries = 3
    def use(self):
        return [step for step in range(self.retries)]

agent = make("calm")
"""


def version(source):
    scope = {"__name__": "users_module"}
    exec(source, scope)
    return Walk(scope["agent"]).version()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Be brief.", "Be thorough."),
        ("text * times", "text + times"),
        ("times=2", "times=3"),
        ('"calm"', '"curt"'),
        ('"maybe"', '"perhaps"'),
        ("a+", "b+"),
        ("Greet", "Thank"),
        ("retries = 3", "retries = 4"),
        ("Looks a word up", "Spells a word"),
        ("[step for", "[-step for"),
    ],
)
def test_a_change_in_behaviour_is_a_new_version(old, new):
    assert version(SOURCE.replace(old, new)) != version(SOURCE)


def test_a_class_inside_the_agent_counts_by_its_body_and_not_its_line():
    source = "def agent(models, given):\n    class Reply:\n        limit = 2\n    return Reply\n"
    assert {version("\n" * lines + source) for lines in (0, 1, 300)} == {version(source)}
    assert version(source.replace("2", "3")) != version(source)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="format 1 has other names on each Python")
def test_the_names_under_which_released_stores_keep_scores_do_not_change():
    scope = {"__name__": "users_module"}
    exec(SOURCE, scope)
    assert ReleasedWalk(scope["agent"]).version() == "196fd3a20be13c627e31c48f"
    assert name_candidates("solver", [{"model": "m", "temperature": 0.5}])[1] == ["m@d381447f16f23abb9e8105a9"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import f", "# A comment.\n\nimport f"),
        ("calls = 0", "calls = 9"),
        ("log = []", "log = [1]"),
        ("first", "next"),
    ],
)
def test_layout_state_and_keys_are_not(old, new):
    assert version(SOURCE.replace(old, new)) == version(SOURCE)


def test_the_version_is_the_same_in_every_process():
    schema = "from pydantic import *; import typing\nclass Reply(BaseModel):\n"
    schema += "    steps: list[typing.Annotated[str, AfterValidator(lambda step: step)]]\n"
    script = f"{SOURCE}{schema}from rolecast.identity.fingerprint import content\n"
    script += "from rolecast.identity.walk import Walk\n"
    script += "print(Walk(agent, Reply).version(), content([WORDS, Tool()]))"
    runs = [{**os.environ, "PYTHONHASHSEED": seed} for seed in "123"]
    assert len({subprocess.check_output([sys.executable, "-c", script], env=env) for env in runs}) == 1


@dataclasses.dataclass(frozen=True, slots=True)
class Question:
    text: str
    pixels: object = None


def test_objects_are_told_apart_by_all_of_their_content():
    image, retouched = np.zeros(5000), np.zeros(5000)
    retouched[2500] = 1
    assert content(Question("q", image)) == content(Question("q", image.copy())) != content(Question("q", retouched))


values = st.recursive(
    st.none() | st.integers() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None)
@given(values, values)
def test_plain_data_has_the_same_content_only_if_equal(one, other):
    assert (content(one) == content(other)) == (one == other)


class Llm:
    def __init__(self, model, temperature=0.0, api_key="hidden-value"):
        self.model, self.temperature, self.api_key = model, temperature, api_key


def test_candidates_get_distinct_labels_and_keys_that_follow_their_settings():
    labels, keys = name_candidates("solver", [Llm("m"), Llm("m", 0.7), Llm("n"), Llm("n"), "n#2", 3])
    assert labels == ["m (temperature=0.0)", "m (temperature=0.7)", "n", "n#3", "n#2", "3"]
    assert len(set(keys)) == 6
    assert name_candidates("solver", [Llm("m", 0.7, api_key="rotated")])[1] == [keys[1]]


def test_no_label_or_key_holds_a_credential():
    endpoint = collections.namedtuple("Endpoint", "model api_key")
    key = "sk-proj-" + "x1" * 12
    candidates = [
        endpoint("a", "hidden-value"),
        ("b", key),
        "https://me:hidden-value@host/c",
        functools.partial(Llm, model="d"),
    ]
    labels, keys = name_candidates("solver", candidates)
    assert labels == ["a", "b+[redacted]", "https://[redacted]@host/c", "d"]
    assert "hidden" not in str(keys) and key not in str(keys)


class Slotted:
    __slots__ = ("_server", "model", "temperature")

    def __init__(self, temperature, server):
        self.model, self.temperature, self._server = "m", temperature, server


def test_keys_follow_slots_and_never_the_order_of_twins():
    assert name_candidates("solver", [Slotted(0, "x")])[1] != name_candidates("solver", [Slotted(1, "x")])[1]
    twins = [Slotted(0, "x"), Slotted(0, "y")]
    assert name_candidates("solver", twins)[1] == name_candidates("solver", twins[::-1])[1][::-1]


def test_a_judge_has_the_name_that_the_released_code_gave_it(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    judges = scorers.judge("j"), scorers.judge("k", criteria="Be kind.")
    assert tuple(ReleasedWalk(judge).version() for judge in judges) == (
        "4e382c5daf094528f3ad1e83",
        "aaf18014b9ca07d6cda4a18a",
    )
