"""Enforces the user's tool policies in one run of an agent, and records the run's actions.

`guard` holds the run's state and does no I/O. `replies` shows it each LLM request and reply before the agent sees them.
`writes` does the same for the agent's own HTTP requests, and `stdlib` finds those made with `http.client`.
"""
