"""The one hash behind every version and key."""

from __future__ import annotations

import hashlib


def digest(text: str) -> str:
    """A short name for `text`."""
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()
