import pytest

from rolecast.core.outcomes import Outcome
from rolecast.store import outputs

SECRET = "sk-0123456789abcdef0123"


def kept(output):
    outcome = Outcome("ungraded")
    outputs.keep(output, outcome, lambda text: text.replace(SECRET, "[redacted]"))
    return outcome


@pytest.mark.parametrize("output", ["text", "x" * outputs.MOST_CHARS, 7, None, {"a": [1, 2.5, "b"]}], ids=type)
def test_plain_values_come_back_as_they_were(output):
    assert outputs.restored(kept(output)) == output
    assert not outputs.was_cut(kept(output))


@pytest.mark.parametrize(
    "wrap", [lambda text: text, str.encode, lambda text: {"page": [text]}, list, lambda text: [{"n": 1}] * len(text)]
)
def test_a_large_output_of_any_shape_is_cut(wrap):
    outcome = kept(wrap("x" * (outputs.MOST_CHARS + 1)))
    assert outputs.was_cut(outcome)
    assert len(outcome.output) <= outputs.MOST_CHARS + len(outputs.CUT)


def test_a_cut_through_a_key_leaves_none_of_it():
    assert SECRET[:12] not in kept("x" * (outputs.MOST_CHARS - 15) + SECRET + "y" * 100).output


def test_a_value_that_holds_itself_is_kept_as_text():
    loop = []
    loop.append(loop)
    assert (kept(loop).output, kept(loop).form) == ("[[...]]", "repr")
