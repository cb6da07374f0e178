import dataclasses
import enum

import pydantic
import pytest

from rolecast.core.errors import ConfigError
from rolecast.scorers import choice, contains, exact, numeric


@pytest.mark.parametrize(
    ("expected", "actual", "right"),
    [
        ("New York", " new\xa0 YORK.\n", True),
        ("Paris", '**"Paris".**', True),
        ("it's café", "It’s cafe\u0301", True),
        ("Paris", "It is Paris", False),
        ("C", "C*", False),
        ("007", "7", False),
        ("007", 7, False),
        ("1.10", "1.1", False),
        ("42", 42.0, True),
        (1234, "1,234.0", True),
        (42, "about 42", False),
        (True, "true", True),
        (True, 1, False),
        ("", "", True),
        ("None", None, False),
        ({"a": [1, 2]}, '```json\n{"a": [1, 2]}\n```', True),
        ([1, 2], (1, 2), True),
        (["a", "b"], "a", False),
    ],
)
def test_exact_forgives_presentation_and_nothing_else(expected, actual, right):
    assert exact(expected, actual) is right


@pytest.mark.parametrize(
    ("expected", "actual", "right"),
    [
        ("new york", "It is in **New\nYork**, I think", True),
        ("no", "I don't know", False),
        ("4", "42", False),
        ("4", "4.5 or -4 or 1.4 or 4,000", False),
        ("4", "It is 4.", True),
        (4, "It costs $4.00", True),
        ("A", "It is a dog: (B)", False),
        ("A", "The answer is (A).", True),
        ("C++", "Use c++17", True),
        ("東京", "首都は東京です", True),
        ("a.c", "abc", False),
        ("Paris", {"city": "Paris"}, True),
        ("none", None, False),
    ],
)
def test_contains_looks_for_whole_words(expected, actual, right):
    assert contains(expected, actual) is right


@pytest.mark.parametrize("scorer", [exact, contains])
def test_case_can_be_made_to_count(scorer):
    assert [scorer("US", text, case_sensitive=True) for text in ("US", "us")] == [True, False]


@pytest.mark.parametrize(
    ("scorer", "expected"),
    [
        *((numeric, value) for value in ("Paris", "3 or 4", "2024-01-02", "(3.25)", "3.25-", "", None, [1], True)),
        *((contains, value) for value in (" ", None, [], ["a", ""], {"a": 1})),
        (exact, None),
    ],
)
def test_an_expected_answer_that_cannot_be_graded_raises(scorer, expected):
    with pytest.raises(ConfigError, match="needs"):
        scorer(expected, "1")


@pytest.mark.parametrize("scorer", [exact, contains, numeric])
def test_an_object_is_not_graded_by_its_repr(scorer):
    with pytest.raises(TypeError, match="not a range"):
        scorer("3", range(3))


THOUGHTS = [
    "<think>Paris, or 5? The answer is 5. (A)</think>\n\n{}",
    "<thinking>\nParis. The answer is 5.\n</thinking>{}",
    "The template opened this. Paris, the answer is 5.</think>{}",
    "[THINK]Paris, the answer is 5[/THINK]{}",
    "<think>Paris</think><think>The answer is 5</think> <answer>{}</answer>",
    "<|channel|>analysis<|message|>Paris. The answer is 5<|end|><|start|>assistant<|channel|>final<|message|>{}",
    "{}\n<think>Or is it Paris? The answer is 5, unless",
]


@pytest.mark.parametrize("output", THOUGHTS)
def test_a_models_thinking_is_not_its_answer(output):
    assert exact("Lyon", output.format("Lyon")) and not contains("Paris", output.format("It is Lyon."))
    assert numeric(7, output.format("7")) and choice("B", output.format("B"))


def test_a_thought_that_was_cut_short_gives_no_answer():
    assert not contains("Paris", "<think>It may be Paris") and not numeric(5, "<think>The answer is 5")


def test_tags_that_are_the_subject_stay():
    assert contains("tag", "Use the <think> tag") and exact("<think>a</think>", "<think>a</think>")


@pytest.mark.parametrize("expected", [["NYC", "New York"], '["NYC", "New York"]', "['NYC', 'New York']"])
def test_any_of_takes_a_list_for_accepted_answers(expected):
    assert exact(expected, "New York", any_of=True) and contains(expected, "In New York.", any_of=True)
    assert not exact(expected, "New York") and not exact(expected, "York", any_of=True)
    assert contains(expected, "In New York.") is isinstance(expected, list)


def test_any_of_works_on_numbers_and_letters_and_a_lone_answer():
    assert numeric([2, "3"], "It is 3", any_of=True) and choice(["A", "C"], "(C)", any_of=True)
    assert exact("NYC", "nyc", any_of=True)


@pytest.mark.parametrize(
    ("expected", "actual", "right"),
    [
        ("A", "A careful look shows that it is C.", False),
        ("A", "Let me see. A French reader would say C.", False),
        ("A", "Answer: A close call, but C", False),
        ("A", "A is correct", True),
        ("A", "A\nIt fits best.", True),
        ("A", "I would pick A given the text", True),
        ("A", "A careful look shows that it is A.", True),
        ("a", "It is a dog", False),
        ("I", "I think it is C, and I'm sure", False),
        ("I", "It is (I).", True),
    ],
)
def test_the_words_a_and_i_are_no_options(expected, actual, right):
    assert contains(expected, actual) is right


class Mood(enum.StrEnum):
    GLAD = "glad"


class OldMood(str, enum.Enum):  # noqa: UP042
    GLAD = "glad"


class Reply(pydantic.BaseModel):
    mood: Mood
    size: int


@dataclasses.dataclass
class Record:
    mood: OldMood
    size: int


@pytest.mark.parametrize("mood", [Mood.GLAD, OldMood.GLAD, enum.Enum("Plain", {"HAPPY": "glad"}).HAPPY])
def test_an_enum_is_its_value(mood):
    assert exact("glad", mood) and exact(mood, "Glad") and contains("glad", mood) and not exact("sad", mood)


@pytest.mark.parametrize(
    "expected", [{"mood": "glad", "size": 1}, '{"size": 1, "mood": "glad"}', Reply(mood="glad", size=1)]
)
def test_structures_are_compared_by_value(expected):
    same = [Reply(mood="glad", size=1), Record(OldMood.GLAD, 1), '{"mood":"glad","size":1.0}']
    other = [Reply(mood="glad", size=2), '{"mood":"glad","size":true}', '{"mood":"glad"}', "glad", None]
    assert all(exact(expected, output) for output in same)
    assert not any(exact(expected, output) for output in other)


def test_an_sdks_response_is_not_graded_by_its_fields():
    from openai.types import CompletionUsage

    with pytest.raises(TypeError, match="not a CompletionUsage"):
        numeric(3, CompletionUsage(prompt_tokens=1, completion_tokens=2, total_tokens=3))
