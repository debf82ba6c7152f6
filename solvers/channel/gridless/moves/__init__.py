"""The moves of the search. A move may look at the fit, and never at the kind of problem: `plan.py` chooses them."""
