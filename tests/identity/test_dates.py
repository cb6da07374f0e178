import json
import random
from datetime import UTC, date, datetime, timedelta
from email.utils import format_datetime

import pytest

from rolecast.identity.dates import BLANK, steady_digest, tells_today, without_dates

FORMATS = [
    "%Y-%m-%d",
    "%d/%m/%Y",
    "%m/%d/%y",
    "%d.%m.%Y",
    "%Y/%m/%d",
    "%Y%m%d",
    "%Y%m%d_%H%M%S",
    "%d-%b-%Y",
    "%B %Y",
    "%B %d",
    "%d %B",
    "%A, %B %d, %Y",
    "%a %d %b %Y",
    "%A %Y-%m-%d",
    "%Y-%m-%d (%A)",
    "%Y-%m-%d, %A",
    "%b %d, %Y at %I:%M %p",
    "%c",
    "%x %X",
    "%H:%M",
    "%H:%M:%S",
    "%I:%M %p",
    "%I%p",
    "%A %H:%M",
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M %Z",
    "%Y-%m-%d %H:%M:%S%z",
    "%Y年%m月%d日",
    "%A",
    "%A, the %dth of %B %Y",
]
SPELLINGS = [
    *(lambda moment, form=form: moment.strftime(form) for form in FORMATS),
    str,
    datetime.isoformat,
    datetime.ctime,
    datetime.timestamp,
    format_datetime,
    lambda moment: int(moment.timestamp() * 1000),
    lambda moment: repr(moment.date()),
]


@pytest.mark.parametrize("spell", SPELLINGS)
def test_a_request_is_the_same_at_any_moment_and_differs_once_edited(spell):
    draw = random.Random(0)
    moments = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(draw.uniform(0, 1500)) for _ in range(60)]

    def digests(rule):
        prompts = (f"Today is {spell(moment)}\n{rule}" for moment in moments)
        return {steady_digest("m", json.dumps({"system": prompt})) for prompt in prompts}

    assert len(digests("Give 3 answers.")) == 1
    assert digests("Give 3 answers.") != digests("Give 4 answers.")


@pytest.mark.parametrize("text", ["Samstag, 2. Januar 2027", "samedi 1er août 2026", "2 de enero de 2027"])
def test_month_names_of_other_languages_are_known(text):
    assert without_dates(text) == BLANK


@pytest.mark.parametrize(
    "text",
    [
        "gpt-4o-2024-08-06 claude-haiku-4-5-20251001 claude-opus-4@20250514",
        "You may answer in 3 words, 1/2 of the time, with version 1.2.3 at a ratio of 16:9.",
        "Refund at most $2026, or 12.50. We are closed on Monday. Order 4417 is on 10.0.0.1.",
    ],
)
def test_what_only_looks_like_a_date_is_kept(text):
    assert without_dates(text) == text


def test_a_date_at_the_start_of_a_line_in_json_is_found():
    assert without_dates(json.dumps("Date:\n2027-01-02")) == json.dumps(f"Date:\n{BLANK}")


def test_today_is_told_from_other_days():
    for form in ("%Y-%m-%d", "%A, %B %d, %Y", "%Y-%m-%dT%H:%M:%S", "%Y%m%d"):
        assert tells_today(datetime.now().strftime(form))
        assert not tells_today((date.today() - timedelta(800)).strftime(form))
    assert not tells_today("17:00")
