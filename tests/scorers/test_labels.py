import json

import pytest

from rolecast import ConfigError, RolecastError, load_inputs, scorers


async def test_a_judge_is_measured_against_labels_from_a_file(chat, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{chat.url}/v1")
    chat.reply = lambda model, prompt: (
        "Hm." if "odd" in prompt else json.dumps({"verdict": "correct" if "sure" in prompt else "incorrect"})
    )
    labels = ["sure,Pass"] * 4 + ["sure,FALSE", "maybe,1", "maybe,yes"] + ["maybe,0"] * 3 + ["odd,1"]
    (tmp_path / "l.csv").write_text("input,output,label\n" + "".join(f"Why?,{row}\n" for row in labels))
    found = await scorers.agreement(scorers.judge("a"), load_inputs(tmp_path / "l.csv", ["input", "output", "label"]))
    assert (found.rate, found.n, found.too_high, found.too_low) == (0.7, 10, (4,), (5, 6))
    assert found.kappa == pytest.approx(0.4) and found.interval == pytest.approx((0.392, 0.897), abs=0.001)
    assert "no clear verdict" in found.ungraded[10] and all("Why?" in prompt for _, prompt in chat.requests)
    assert str(found).startswith("The scorer agrees with 70% of 10 labels")


async def test_a_scorer_that_passes_everything_is_no_better_than_chance():
    found = await scorers.agreement(lambda expected, actual: True, [("q", "a", "b", i > 0) for i in range(10)])
    assert (found.rate, found.kappa) == (0.9, 0)


@pytest.mark.parametrize("rows", [[], "l.csv", [("a", "b")], [{"output": "a", "label": "maybe"}], [{"output": "a"}]])
async def test_bad_rows_are_refused_before_any_call(rows):
    graded = []
    with pytest.raises(ConfigError):
        await scorers.agreement(lambda *pair: graded.append(pair), rows and [("q", "a", "a", 1), *rows])
    assert not graded


async def test_a_scorer_that_grades_nothing_raises():
    with pytest.raises(RolecastError, match=r"graded none .* needs an expected answer"):
        await scorers.agreement(scorers.exact, [{"output": "a", "label": True}])
