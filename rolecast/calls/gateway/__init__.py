"""The loopback HTTP server by which another process's LLM calls reach the pipeline, where no hook can go."""
