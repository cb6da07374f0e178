"""How each API spells a request's settings. A dialect edits a body in its own format, and never changes the format."""
