"""A pick in production: applied to every call, or rolled out on a share of the traffic."""
