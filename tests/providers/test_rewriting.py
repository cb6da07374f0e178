import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rolecast import Choice, providers
from rolecast.providers import HttpRequest, fitting
from tests.providers import generated
from tests.providers.samples import FORMATS

# Whatever could be taken for the start or the end of the messages.
NAMES = st.sampled_from(["messages", "model", "tools", "temperature", "content", "é"])
TEXTS = st.sampled_from(['"messages":[]', '],"model":', "]", "hello", "\ud83d"])
VALUES = st.recursive(TEXTS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2))
CANDIDATES = ["gpt-4o", "gpt-4o-mini", Choice("gpt-5-mini", effort="low"), Choice("gpt-4o", system="Hi. {system}")]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.data(), VALUES, VALUES, st.lists(VALUES, min_size=2, max_size=2), st.sampled_from(CANDIDATES), st.booleans())
def test_the_quick_way_sends_what_the_plain_one_does(data, metadata, tools, contents, candidate, compact):
    fields = data.draw(st.permutations(["model", "messages", "metadata", "tools", "temperature"]))
    for content in contents:  # the second finds the first's edit remembered
        values = {"model": "gpt-4o", "messages": [{"role": "user", "content": content}], "temperature": 0.5}
        values |= {"metadata": metadata, "tools": [tools]}
        body = json.dumps({field: values[field] for field in fields}, separators=(",", ":") if compact else None)
        asked = providers.read(HttpRequest("POST", "http://127.0.0.1/v1/chat/completions", {}, body.encode()))
        quick, plain = (rewrite(asked, candidate) for rewrite in (providers.rewrite_again, providers.rewrite))
        assert (json.loads(quick.request.body), quick.changes) == (json.loads(plain.request.body), plain.changes)


@pytest.mark.parametrize("name", generated.WRITERS)
def test_a_remembered_edit_gives_what_fitting_the_whole_request_does(name):
    rng = random.Random(name)
    url = FORMATS["gemini" if name == "contents" else name][0]
    url = "http://127.0.0.1/" + url.split("/", 3)[3]  # a gateway, which serves every model in this format
    models = (
        "gpt-4o",
        "gpt-5.5",
        "claude-haiku-4-5",
        "claude-sonnet-5-5",
        "gemini-3-flash-preview",
        "mistral",
        "llama",
    )
    settings = ({}, {"temperature": 0}, {"system": "Hi. {system}"}, {"params": {"seed": 1}})
    for choice in (Choice(model, **more) for model in models for more in settings):
        made = generated.conversation(rng)
        for length in range(len(made.turns), 1, -1):  # shorter and shorter, so that some end in a prefill
            del made.turns[length:]
            asked = providers.read(HttpRequest("POST", url, {}, json.dumps(generated.WRITERS[name](made)).encode()))
            whole = fitting.fit(asked, choice, {})
            for done in (providers.rewrite(asked, choice, {}), providers.rewrite_again(asked, choice)):
                assert (done.request.url, done.changes) == (whole.url, tuple(whole.draft.changes))
                assert json.loads(done.request.body) == done.outgoing.fields == whole.draft.body
