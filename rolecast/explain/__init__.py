"""Why a combination trails the pick. It reads stored evaluations, and runs nothing.

`stored` is the entry point. `explainer` names the role to blame, from two kinds of evidence:

- Scores. `swaps` divides a loss among the roles, with a statistical `model` of all the scores.
- Traces. `runs` reduces each to the faults in its replies, and `symptoms` finds the faults that go with a lower score.

`actions` adds the tool calls that differ from today's, and `changes` lists the edits that lead to the pick.
"""
