"""The `init` command: a search file for an agent as it is or for its log, or a small project to start from.

`command` reads the flags. `sampling` runs the agent on a few inputs, and `reading` reads a file of inputs or a log.
Both end in `findings`, from which the search file is written. `telling` prints the result.
"""

from rolecast.cli.init.command import init

__all__ = ["init"]
