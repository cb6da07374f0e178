"""What the user hands over for a search: the `Problem`, and the rows of data that go into it."""

from rolecast.problem.problem import Problem, check_agent, takes_input_alone
from rolecast.problem.rows import checked_inputs

__all__ = ["Problem", "check_agent", "checked_inputs", "takes_input_alone"]
