"""Values that every other package shares. Nothing here does I/O or knows about an event loop."""
