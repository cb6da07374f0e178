import pytest

from rolecast.core.errors import ConfigError
from rolecast.scorers import choice


@pytest.mark.parametrize("expected", ["B", "(B)", "b", "B.", "B) Lyon", "Answer: B"])
def test_the_expected_letter_may_be_dressed(expected):
    assert choice(expected, "B") and not choice(expected, "C")


@pytest.mark.parametrize(
    ("actual", "picked"),
    [
        *(
            (text, "B")
            for text in (r"\boxed{B}", "B", "(B) Lyon", "The answer is B.", "b", "**B**", "B. Lyon", "B: Lyon")
        ),
        (r"A is tempting, so $\boxed{\text{(B) Lyon}}$", "B"),
        ('{"answer": "B", "rival": "C"}', "B"),
        ("The correct option is (b), and not (c).", "B"),
        ("**Answer:** B\nOption A is in the north.", "B"),
        ("The answer is A. No, wait: the answer is B", "B"),
        ("A. Paris is north.\nB. Lyon fits.\nC. Nice is south.\n\nB", "B"),
        ("B) Lyon\n\nA) is wrong, as it lies north.", "B"),
        ("A careful look shows that it is C.", "C"),
        ("Answer: A careful look shows that it is C.", "C"),
        ("I think it's C, not A.", "C"),
        ("Of A, B and C, option B is correct.", "B"),
        ("The answer is A because B lies south.", "A"),
        ("The answer is B, I think.", "B"),
        ("I would choose option D over C.", "D"),
        ("Answer: B\n\nQuestion: Which is red?\nAnswer: C", "B"),
        ("答案是B", "B"),
        *(
            (text, None)
            for text in ("A or B", "The answer is A or B.", "(A) Paris\n(B) Lyon", "A, B, C, D", r"\boxed{A, B}")
        ),
        *(
            (text, None)
            for text in ("", None, "The answer is a city.", "The answer is not B.", "Because", "A\nB\nC\nD")
        ),
    ],
)
def test_one_letter_at_most_is_picked(actual, picked):
    assert [letter for letter in "ABCDI" if choice(letter, actual)] == ([picked] if picked else [])


@pytest.mark.parametrize("expected", [1, "Lyon", "", None, ["A", "B"], "AB"])
def test_an_expected_answer_that_is_no_letter_raises(expected):
    with pytest.raises(ConfigError, match="one letter"):
        choice(expected, "B")
