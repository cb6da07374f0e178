"""Results as text, CSV, YAML and HTML. It renders what it is given and decides nothing."""
