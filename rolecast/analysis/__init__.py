"""Questions that are answered with an Engine or a store. It is handed either, and imports no Engine."""
