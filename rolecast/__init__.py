"""Find the right model for each role of an LLM agent, at the least spend."""
