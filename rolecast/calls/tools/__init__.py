"""Enforces the user's tool policies in one run of an agent, and records the run's actions.

`guard` holds the run's state and does no I/O. `passages` shows it each request and reply before the agent goes on.
`writes` reads the agent's own HTTP requests as tool calls, and `stdlib` finds those made with `http.client`.
`spelling` recognises a held tool whose name the user wrote wrong.
"""
