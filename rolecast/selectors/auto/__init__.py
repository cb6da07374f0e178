"""The default selector. `selector` holds the loop; each other module is one step of it.

records → usage, model (with prior) → belief → goals → stop → plan, with `pool` deciding which arms have a row,
`assess` running the first steps, and `report` turning them into a conclusion.
"""

from rolecast.selectors.auto.selector import Auto

__all__ = ["Auto"]
