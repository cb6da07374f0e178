"""The five actors. Each is a task that owns its state; none imports another."""
