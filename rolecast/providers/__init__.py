"""All that is known of providers: their wire formats, their models and their prices. Nothing here does I/O.

Each wire format has a package, which reads its requests and replies into the values of `conversation` and writes them
from those. `recognition` picks the package for a live request, and `bodies` for a body from a trace or a log.
`rewriting` puts a candidate into a request, by the facts in `profiles.toml`.

Other packages import the names below, and the modules `catalogue`, `end_dates`, `faults`, `pricing` and `suggest`.
"""

from rolecast.providers.bodies import read_reply, read_request
from rolecast.providers.conversation import (
    Conversation,
    Fault,
    Media,
    ModelReply,
    Output,
    Tool,
    ToolCall,
    ToolResult,
    Turn,
)
from rolecast.providers.destinations import find_key, maker_at, openai_account, usual
from rolecast.providers.draft import Unsendable
from rolecast.providers.fields import Json, mapping, mappings, parse, text
from rolecast.providers.fitting import check
from rolecast.providers.profiles import Profile, profile_for, profile_of
from rolecast.providers.reader import Reader
from rolecast.providers.recognition import might_be_call, provider_at, read, recognise, unread
from rolecast.providers.request import FormatName, HttpRequest, ModelRequest
from rolecast.providers.rewriting import Rewritten, request_for, rewrite, rewrite_again, write_request

__all__ = [
    "Conversation",
    "Fault",
    "FormatName",
    "HttpRequest",
    "Json",
    "Media",
    "ModelReply",
    "ModelRequest",
    "Output",
    "Profile",
    "Reader",
    "Rewritten",
    "Tool",
    "ToolCall",
    "ToolResult",
    "Turn",
    "Unsendable",
    "check",
    "find_key",
    "maker_at",
    "mapping",
    "mappings",
    "might_be_call",
    "openai_account",
    "parse",
    "profile_for",
    "profile_of",
    "provider_at",
    "read",
    "read_reply",
    "read_request",
    "recognise",
    "request_for",
    "rewrite",
    "rewrite_again",
    "text",
    "unread",
    "usual",
    "write_request",
]
