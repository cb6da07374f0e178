"""Endpoints that cost money but that no format reads, so that a search can say what its spend leaves out."""

from __future__ import annotations

import re

# Each is a provider's own path, seldom a tool's. A false match costs only a warning.
_PAID = re.compile(
    r"/(?:images/(?:generations|edits|variations)|audio/(?:speech|transcriptions|translations))$"
    r"|/v1/(?:videos(?:/edits|/extensions|/[^/]+/remix)?|batches|messages/batches|complete|ocr|fine_tuning/jobs)$"
    r"|/v1/(?:realtime/calls|live/sessions|containers|(?:evals|threads)(?:/[^/]+)?/runs(?:/[^/]+/submit_tool_outputs)?)$"
    r"|/v1/(?:agents/sessions(?:/[^/]+/events)?|sessions/[^/]+/events|vector_stores/[^/]+/search)$"
    r"|/v[12]/(?:rerank|embed)$"
    r"|/(?:models|endpoints)/[^/]+(?::|%3A)(?:predict\w*|(?:streamR|r)awPredict|\w*[bB]atch(?:Generate|Embed)Content)$"
    r"|/(?:async-invoke|retrieveAndGenerate\w*|guardrail/[^/]+/version/[^/]+/apply|invoke-with-bidirectional-stream)$"
    r"|/agents/[^/]+/agentAliases/[^/]+/sessions/[^/]+/text$"
    r"|^https://api\.cohere\.(?:com|ai)/v[12]/(?:chat|generate|classify)$"
)
# On these hosts an endpoint is taken to be paid unless it is known to be free, so that a new one is not missed.
_SELLERS = re.compile(r"https://(?:(?:\w+\.)?api\.(?:openai|anthropic)\.com|generativelanguage\.googleapis\.com)(/.*)")
_FREE = re.compile(
    r"(?i)tokens$|/cancel$|/archive$|/(?:files|uploads?|moderations|conversations|organizations?|assistants|threads"
    r"|vector_stores|skills|traces|oauth)\b"
)
_ID = re.compile(r"/[a-z]+_(?=[a-z]*[A-Z0-9])[A-Za-z0-9]+(?=/|$)")


def paid(url: str) -> str | None:
    """The path of a paid endpoint, with no ids in it, or `None`. `url` has no query."""
    if found := _PAID.search(url):
        path = "/" + found[0].removeprefix("https://").partition("/")[2]
    elif (found := _SELLERS.match(url)) and not _FREE.search(found[1]):
        path = found[1]
    else:
        return None
    return _ID.sub("/{id}", path)
