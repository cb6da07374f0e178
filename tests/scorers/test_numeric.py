import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rolecast.core.errors import ConfigError
from rolecast.scorers import numeric


@pytest.mark.parametrize(
    ("expected", "actual", "right"),
    [
        ("1234.5", "The answer is 1,234.50.", True),
        ("1234.5", "Es sind 1.234,50 €", True),
        ("1234.5", "1\u202f234,5", True),
        ("12,5", "12.5", True),
        ("$1,234", "1234 dollars", True),
        ("1234", "1.234", False),
        ("1.234", "1,234", False),
        ("100000", "1,00,000", True),
        ("12", "3 boxes of 4 make 12", True),
        ("3", "3 boxes of 4 make 12", False),
        ("12", "The answer is **12** (3 boxes of 4).", True),
        ("12", "Answer: 3 * 4 = 12", True),
        ("12", "Answer:\n12\nChecked in 2 ways.", True),
        ("12", "The answer is 10. No, wait, the answer is 12.", True),
        ("12", "The answer is 10, or rather the answer is 12", True),
        ("12", "The answer is as follows:\n1. Take 3.\n2. Times 4 gives 12", True),
        ("12", "Answer:\n1. Take 3.\n2. Times 4 gives 12", True),
        ("1234", r"So $\boxed{1{,}234}$ after 3 steps", True),
        ("Half of 144 is 72.\n#### 72", "72", True),
        ("0.75", r"\boxed{\frac{3}{4}}", True),
        ("3/4", "0.75", True),
        ("4", "3/4", False),
        ("-5", "It is −5 °C", True),
        ("-5", "a loss: -$5", True),
        ("5", "-5", False),
        ("5", "- 5", True),
        ("0.5", "about .5", True),
        ("5", "Let me think...5", True),
        ("1500", "1.5e3", True),
        ("1500000", "1.5 million", True),
        ("0.5", "50%", True),
        ("50", "50 %", True),
        ("50%", "0.5%", False),
        ("9", "9 m^2 of H2O, says GPT-4", True),
        ("42", "答案是42。", True),
        ("3", "1,2,3", True),
        ("007", 7, True),
        (0.3, 0.1 + 0.2, True),
        (1e-7, "0.0000001", True),
        ("3.14", "3.14159", False),
        (10**20, str(10**20 + 1), False),
        ("0", "I cannot tell", False),
        ("0", None, False),
        ("1", float("nan"), False),
    ],
)
def test_numeric_finds_the_final_number(expected, actual, right):
    assert numeric(expected, actual) is right


def test_numeric_takes_tolerances_and_a_decimal_comma():
    assert [numeric("3.14", text, abs_tol=0.01) for text in ("3.15", "3.151")] == [True, False]
    assert [numeric(200, text, rel_tol=0.05) for text in ("190", "189")] == [True, False]
    assert numeric("3.142", "3,142", decimal_comma=True) and numeric("3,142", 3.142, decimal_comma=True)
    assert numeric("3142", "3.142", decimal_comma=True)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from([",.", ".,", " ,", "'."]), st.text(max_size=20))
def test_numeric_reads_any_amount_in_any_notation(amount, marks, noise):
    written = f"{amount:,}".translate(str.maketrans(",.", marks))
    assert numeric(amount, f"{noise}\nThe answer is {written}.")
    assert not numeric(amount + 1, f"{noise}\nThe answer is {written}.")


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        *(
            (2500, text)
            for text in (r"\boxed{2,\!500}", r"$2\,500$", r"\boxed{\$2,\,500}", r"2.5 \times 10^{3}", "2.5×10³")
        ),
        *((0.75, text) for text in (r"\boxed{\frac34}", r"\dfrac 3 4", r"\tfrac3{4}", "¾", r"\boxed{75\%}")),
        *(
            (2.5, text)
            for text in (r"\boxed{2\frac{1}{2}}", "2 1/2", "2½", "It is 2 ½ cups", r"2 \frac12", "2 and 1/2")
        ),
        *((-2.5, text) for text in (r"-2\frac{1}{2}", r"\boxed{-\frac{5}{2}}", r"\frac{-5}{2}", "−2½")),
        *(
            (90, text)
            for text in (r"\boxed{90^\circ}", r"\boxed{x = 90}", r"\boxed{90 \text{ cm}^2}", r"\boxed{\textbf{90}}")
        ),
        *(
            (90, text)
            for text in ("90 m²", "$90/hour", r"\boxed{90 \text{ km/h}}", "Wow, 90!", r"\(45 \times 2 = 90\)")
        ),
        (9, "#### 9\n\nQuestion: Ann has 4 pears. The answer is 12"),
        (9, "The answer is 9.\nQ: Ann has 4 pears.\nA: The answer is 12."),
        (9, "Question: 4 and 5?\nShe has 9.\n\n**Question:** Ann has 4 pears. #### 12"),
        (9, "\\boxed{9}\nProblem 2: Ann has 4 pears. \\boxed{12}"),
        (9, "#### 9\nI checked it 2 times."),
        (9, "#### 1. Add\nIt is 4 + 5.\n#### 2. Result\nThat makes 9"),
        (9, "I will take 2 steps:\n\nQuestion: 4 and 5?\nAnswer: 9"),
        (9, "Question 1: How many red? 4.\n\nQuestion 2: How many in all? 9."),
        (18, "**Answer:** After 3 days, she has 18 eggs"),
        (18, "**Answer**: She has 18 eggs after 3 days."),
        (18, "Answer: Since 3 hens lay 6 each, she has 18 eggs."),
        (18, "Answer: She has 18 eggs, because 3 hens lay 6."),
        (18, "Final answer: She buys 3 boxes and gets 18 eggs (6 a box)."),
        (18, "Answer: She has **18** eggs and 3 hens."),
        (18, "Answer: With 3 workers it is done in 18 days."),
        (18, "Answer: 3 boxes of 6 make 18."),
        (18, "The answer is 18 eggs, and 3 are brown."),
        (18, "The answer is 18 (3 × 6 = 18, with 2 left)."),
        (18, "<answer>18</answer> in 3 steps"),
        (18, '{"answer": 18, "steps": 3}'),
        (18, "- 3 hens\n- 18 eggs"),
        (18, "She is an 18-year-old."),
        (18, "She had 20.\n**18** eggs remain after 2 days."),
        (18, "So she earns **$18** in 3 hours (6 an hour).\n\nHope this helps!"),
        (18, "She starts with **5** and ends up having 18."),
        (18, "**3** hens lay them.\nIt is done in 18 days."),
        (18, "**3.** It is done in 18 days."),
        (18, "**3. It is done in 18 days.**"),
    ],
)
def test_numeric_reads_what_models_write(expected, actual):
    assert numeric(expected, actual)


@pytest.mark.parametrize("frame", [r"\boxed{{{}}}", "The answer is {}.", "So we get ${}$", "{}"])
@pytest.mark.parametrize(
    "expression",
    [
        *(
            r"3\sqrt{2}",
            r"3\sqrt2",
            "3√2",
            "3*sqrt(2)",
            r"\sqrt{2}",
            r"\sqrt[3]{2}",
            "2^{10}",
            "2^10",
            "2¹⁰",
            "2**10",
            "2^{-3}",
        ),
        *(
            r"2\pi",
            "2π",
            r"\frac{\pi}{2}",
            "π/2",
            r"\frac{3}{x}",
            r"\frac{\sqrt{3}}{2}",
            "3 + 2i",
            "3 - 2",
            r"3 \cdot 2",
        ),
        *("2x", "x + 2", r"\log 2", "ln(2)", r"3 \pm 2", "(3+2)^2", "e^2", "3/0", "3_{8}"),
    ],
)
def test_an_expression_is_no_number(frame, expression):
    assert not any(numeric(part, frame.format(expression)) for part in (2, 3, 10, -3, 1024, 0))


@pytest.mark.parametrize("box", [r"\pi", "(3, 2)", "3!", "3n", "x > 3", r"\text{none}"])
def test_a_box_with_no_plain_number_is_not_mended_from_the_working(box):
    assert not numeric(3, rf"There are 3 cases, so \boxed{{{box}}}")


@pytest.mark.parametrize("expected", ["#DIV/0!", "#N/A", r"3\sqrt{2}", "2^10"])
def test_an_error_or_expression_is_no_expected_number(expected):
    with pytest.raises(ConfigError, match="one number"):
        numeric(expected, "0")
