"""`rolecast demo`: an agent that knows nothing of rolecast, and the simulated provider that it calls over loopback.

`provider` speaks HTTP. What it answers comes from `tickets` and `arithmetic`, which the docs' examples ask about too.
"""
