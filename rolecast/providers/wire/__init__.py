"""Puts a candidate into a request that an agent made for another model. No I/O, and no knowledge of roles.

`read` says what a request asks for. `rewrite` finds where the candidate lives (`destinations`), translates the
request if that place speaks another format (`translation`), and then fits its settings to the model (`dialects`,
by the facts in `models`). Equal requests give equal bytes, so that a resumed search is answered from the cache.
"""

from rolecast.providers.wire.draft import Unsendable
from rolecast.providers.wire.reading import Reading, read
from rolecast.providers.wire.repeating import rewrite_again
from rolecast.providers.wire.rewriting import Rewritten, check, rewrite
from rolecast.providers.wire.translation import Translator

__all__ = ["Reading", "Rewritten", "Translator", "Unsendable", "check", "read", "rewrite", "rewrite_again"]
