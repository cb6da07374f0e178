"""`rolecast demo`: a two-role agent, and the simulated provider that it calls over loopback HTTP."""
