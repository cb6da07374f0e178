"""Why a combination trails the pick. It reads stored evaluations, and runs nothing.

`swaps` shares a loss out among the roles, by a `model` of the scores. `runs` reduces traces to what can go wrong in
them, and `symptoms` finds what goes with a loss. `explainer` weighs the two, and `changes` lists the edits.
`actions` adds the tool calls that differ from today's.
"""
