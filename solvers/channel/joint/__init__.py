"""Joint estimation of several users, as docs/several-users.md describes it.

F, M, N and P count subcarriers, BS antennas, elements and pilots. These terms are used here:

    hop      the channel from the RIS to the BS times the element gains, which all users share (F × M × N)
    field    one user's channel to the RIS (F × 1 × N); that user's cascaded channel is hop * field
    beams    an orthonormal basis of the hop's column space on each subcarrier (F × M × K)
    rows     the hop's coefficients in that basis, the same on all subcarriers (K × N)
"""
