"""The default estimator, for both links, any aperture and any band: model selection on top of `solvers.model`.

That package defines nats, hops, modes, fields and the sensing gain. These further terms are used here:

    score     the negative log-likelihood of a fit plus the penalties of its components; lower is better
    price     a component's penalty in nats
    explain   a component explains n nats if it raises the log-likelihood by n
    margin    the nats that a proposed component explains, minus its penalty
    move      a function that proposes or makes one kind of change to a fit
    scan      the correlation of a field with a polar-domain dictionary, by one FFT per ring
    window    a rectangular sub-aperture; a look is one scan of windows of one size
    lit       a path's visibility: one on the elements that it reaches, and zero on the others
    misfit    a residual that significantly exceeds white noise
    patch     a spurious path or edge that only compensates for an error elsewhere in the model
    piece     a path that matches a near source's wave on only part of the aperture
"""

from .estimator import Gridless

__all__ = ["Gridless"]
