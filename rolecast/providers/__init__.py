"""All that is known of providers: their wire formats, their models and their prices. Nothing here does I/O.

Other packages import the names below, and the modules `faults`, `pricing` and `suggest`.
"""

from rolecast.providers.dialogue import ToolCall, Turn, answered, asked, offered
from rolecast.providers.formats import might_be_call, recognise, unread
from rolecast.providers.formats.fields import Json, mapping, mappings, parse, text
from rolecast.providers.formats.protocol import Endpoint, HttpRequest, Reader
from rolecast.providers.wire import Reading, Rewritten, Unsendable, check, read, rewrite, rewrite_again
from rolecast.providers.wire.destinations import find_key, maker_at, usual
from rolecast.providers.wire.translation.conversation import Output

__all__ = [
    "Endpoint",
    "HttpRequest",
    "Json",
    "Output",
    "Reader",
    "Reading",
    "Rewritten",
    "ToolCall",
    "Turn",
    "Unsendable",
    "answered",
    "asked",
    "check",
    "find_key",
    "maker_at",
    "mapping",
    "mappings",
    "might_be_call",
    "offered",
    "parse",
    "read",
    "recognise",
    "rewrite",
    "rewrite_again",
    "text",
    "unread",
    "usual",
]
