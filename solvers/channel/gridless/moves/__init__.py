"""The moves of the search. Each is a function of a fit and the `Search`, of one of the kinds in `search.py`.

A move may look at the fit, and never at the kind of problem: `plan.py` leaves out the moves that do not apply.
"""
