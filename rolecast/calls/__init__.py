"""One LLM call, from the transport hook to its bill. Nothing here knows about selectors or SQLite."""
