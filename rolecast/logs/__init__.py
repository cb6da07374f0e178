"""A search from the log of an agent's calls, with no agent to run.

Reading: `files` streams a file's records, and a module in `formats` maps them to spans. `sampling` keeps as many whole
runs as fit in memory, `grouping` puts their calls in order and notes what was not recorded, and `loading` joins these.

Searching: `survey` finds the roles and their cost, `rows` makes a row of each run, `replay` sends a row's calls again,
and `steps` compares the new replies with the recorded ones.
"""
