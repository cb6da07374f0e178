import json

from hypothesis import given, settings
from hypothesis import strategies as st

from rolecast import Choice, providers
from rolecast.providers import HttpRequest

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
