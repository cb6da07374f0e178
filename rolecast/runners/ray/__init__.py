"""Evaluations on a Ray cluster. Importing this package does not import Ray.

The driver keeps a `WorkerPool` of workers, each a Ray actor that runs the same `Evaluator` and hooks as a local search.
A `WorkerLink` carries a worker's jobs down, and what its calls ask up to the search's one `Meter`.
"""

from rolecast.runners.ray.runner import RayRunner

__all__ = ["RayRunner"]
