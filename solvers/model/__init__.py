"""The signal model and its likelihood, as docs/gridless.md states them. Nothing here decides which paths there are.

paths, channel        the unknowns: sets of paths, and the channel that they make
pilots, observations  the data, along the pilots' eigenmodes and the base station's signal directions
covariance            noise and diffuse power, and the likelihood
fit, jacobian         a model beside the data; its derivatives
tapers, bs_response   the parts that are linear in many unknowns
diffuse               the posterior of what no path explains
"""
