"""A photonic chip: what it can do, what it is asked to run, and what that costs."""
