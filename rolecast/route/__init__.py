"""Routing each input to its own combination.

`cases` lists the distinct inputs, `shortlist` has a few combinations evaluated on them, and `study` measures what
`fitting` can learn from that against the blind mixtures of `policies`. The outcome is a `router`, which `file` saves.
Those two and `features` are all that production needs, and import neither the engine nor scikit-learn.
"""
