"""The moves of the search. A move may inspect the fit but not the kind of problem: `plan.py` selects the moves."""
