"""The penalties and thresholds of the search, with their units. The package's docstring defines the terms."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # Penalties, in nats
    path_nats: float = 5.7  # a path, added to ln(cells searched); gives a false alarm in about one search in thirty
    axis_nats: float = 1.5  # added to a path's penalty for a second angle, and again for a delay
    curvature_nats: float = 4.0  # the curvature of a BS path
    subcarrier_nats: float = 2.0  # each subcarrier gain of a path without a delay
    spectrum_nats: float = 3.0  # a path without a delay, in addition to its gains
    bs_response_nats: float = 10.0  # an uncalibrated base station, in addition to its Occam factor
    direct_nats: float = 6.0  # each entry of a direct path, if the residual is a diffuse channel
    spreading_nats: float = 2.0  # the least possible gain for which amplitudes that fall with distance are tried
    slope_nats: float = 4.0  # an amplitude slope across a surface, in addition to its Occam factor
    no_squint_nats: float = 2.0
    named_edge_nats: float = 2.3  # an edge on a boundary between the given `subarrays`
    edge_nats: float = 2.0  # any other edge, added to ln(positions); doubled if `subarrays` is given
    taper_nats: float = 2.0  # the variances of each tapered path
    named_taper_nats: float = 9.0  # using tapers at all, if `subarrays` is given

    # Growth and averaging, in nats
    refit_nats: float = 0.3  # the typical gain of any refit, which a step that adds no path must exceed
    change_nats: float = 1.0  # the least gain for which a discrete change or a restart is accepted
    grid_loss_nats: float = 3.0  # a weak path's off-grid loss in a scan, which refinement recovers
    window_loss_nats: float = 9.0  # the most that a `Zoom` gains for a partly visible path
    clear_nats: float = 3.0  # the least margin in a scan for adding several paths at once; doubled after a `Zoom`
    weak_path_discount_nats: float = 3.0  # taken off a path's penalty in a tapered fit, which shrinks spurious paths
    shrinkage_nats: float = 2.5  # a path that explains this much is shrunk by half in the posterior mean
    # temperatures: the score difference that changes a fit's weight by a factor e: in general, and for aliases, which
    # are fitted roughly
    temperatures: tuple[float, float] = (2.0, 10.0)
    trial_descent: tuple[int, float] = (3, 10.0)  # the most Gauss-Newton steps, and the tolerance
    final_descent: tuple[int, float] = (10, 1.0)
    valley_descent: tuple[int, float] = (20, 0.5)

    # Test statistics of the residual, in standard deviations above those of noise
    quiet: float = 1.8  # below this, the residual is taken to be noise
    loud: float = 2.7  # excess power in the pilots' strong modes, above which a spectrum is tried
    misfit: float = 3.7
    gross_misfit: float = 7.0
    shadow: float = 4.0  # excess power along one path, above which tapers are tried
    shadows: tuple[float, float] = (1.0, 2.3)  # the same over all paths, without and with given `subarrays`

    # Ratios of powers
    contrast: float = 10.0  # the largest ratio of two directions' weights; more would null a slightly mispointed beam
    batch_ratio: float = 12.0  # the largest ratio between paths that are added in one step
    patch_ratio: float = 8.0  # a path this much weaker than its neighbour may be a patch
    same_beam: float = 0.6  # the squared correlation above which two BS paths count as arriving in one beam
    # known_beam: the factor on the log-likelihood gain of a BS path in an existing beam, with one user path and with
    # several
    known_beam: tuple[float, float] = (0.35, 0.7)
    stray_beams: float = 1.3  # residual over data, outside the signal directions, above which BS errors are tried early
    stray_start: float = 0.45  # best beam over strongest signal direction, below which the BS starts uncalibrated
    alias_correlation: float = 0.4  # the squared correlation through the pilots above which an alias is tried
    # symmetry: the pilots' squared correlation with their mirror image, above which the mirrored fit is tried
    symmetry: float = 0.5
    blind_gain: float = 0.05  # a direction with less than this fraction of the pilots' mean gain is unobserved
    uneven: float = 0.25  # the relative variance of the pilots' gain over the directions, above which they are uneven
    spread: float = 0.1  # the variance of the strengths above which a diffuse channel needs the exact modes
    poor_fit: float = 0.05  # the residual power fraction that justifies more search if the noise is not identifiable
    lost: float = 0.2  # the residual power fraction above which costly fallbacks are tried, such as a free BS response
    good_nmse: float = 0.004  # the expected NMSE below which one tapered fit is enough
    taper_gain: float = 30.0  # the most by which tapers may lower a noise variance that is not identifiable
    taper_error: float = 2.0  # a factor on the tapers' posterior error, as their variances come from the same data
    bounds: tuple[float, float, float] = (2.5, 1.3, 2.5)  # factors on path, diffuse and unseen errors in `nmse_bound`

    # Fractions
    most_unknowns: float = 0.45  # the most unknowns per observation
    strong_direct: float = 0.85  # a constant with more than this fraction of the power is always tried as a direct path
    prunable: float = 1.6  # a path that explains less than this multiple of its penalty is tried for removal
    sliver: float = 1 / 32  # closing is tried for gaps narrower than this fraction of the aperture
    wide_squint: float = 0.5  # the beam squint, in beamwidths, above which its presence is tested before the first scan
    least_weight: float = 0.02  # the least weight of a fit that is included in the mean
    # hidden_shadows: the fraction of the power that shadows unobserved by the pilots are expected to change
    hidden_shadows: float = 0.3
    # patch_trust: under uneven pilots, the factor on a fit's probability for each path beyond `clean_paths`
    patch_trust: float = 0.7
    plausible: float = 1.0  # the fraction of the unobserved prior energy that paths may add without being shrunk

    # A spectrum in place of the weaker paths
    spectrum_overfit: tuple[float, float] = (0.3, 0.05)  # mean and spread of its gain on white data, nats per unknown
    cluster_overfit: float = 5.0  # further nats of overfitting for each of its first few clusters
    # spectrum_error: a factor on its expected error when it is averaged with paths, whose error estimate is more
    # conservative
    spectrum_error: float = 1.2
    # spectrum_nats_an_unknown: the lead per unknown that multiplies its weight by e; `spectrum_odds` caps the logarithm
    # of that factor
    spectrum_nats_an_unknown: float = 2.0
    spectrum_odds: float = 1.5
    # slow_growth: it is learned early if the residual common to the subcarriers exceeds the energy of the newest path
    # by this factor
    slow_growth: float = 1.5
    # unknowns_a_path: its degrees of freedom per `most_paths`, above which paths may be, and certainly are, too few
    unknowns_a_path: tuple[float, float] = (10.0, 25.0)
    # along_paths: growth continues if free subcarrier gains explain more than this fraction of the residual
    along_paths: float = 0.3
    outdone: float = 4.0  # it suffices if the paths' residual is larger by this many noise variances per unknown
    ring_gap: float = 1.5  # the least distance between its curvatures, in units of 1 / `Aperture.first_ring_m`
    ring_steps: tuple[float, ...] = (2.0, -2.0, 4.0)  # offsets from the strongest path's curvature, in the same units
    nearest_ring: float = 1.8  # the largest of those curvatures, times the aperture's size
    spectrum_rings: tuple[int, int] = (2, 4)  # the most rings, for one row of data and for several
    specular_share: float = 0.03  # a cell with more than this fraction of the power counts as a path, not as diffuse
    most_clusters: int = 128
    cluster_elements: int = 1 << 20  # the limit on clusters times elements, to bound memory
    small_pilots: int = 1 << 16  # up to this many entries, the pilots' modes cost less than a spectrum
    scattering_pilots: int = 1 << 25  # the most entries of a pilot matrix for which a spectrum is tried

    # The search for near sources. A cell is one angle on one ring and subcarrier, and takes a few nanoseconds
    # the budget of a scan of the whole aperture, in cells or in rings, whichever is more
    scan_cells: tuple[int, int] = (1 << 21, 4)
    window_cells: tuple[int, int] = (1 << 21, 8)  # the same budget for one scan of windows
    cheap_cells: int = 1 << 18  # up to this many cells, the whole aperture is the only window
    last_resort: float = 16.0  # the factor on `window_cells` if the residual is large and other scans find nothing
    # window_samples: samples times a window's fraction of the elements: the minimum, and the target for the first
    # window
    window_samples: tuple[float, float] = (24.0, 128.0)
    window_growth: float = 1.25  # the ratio of the sides of successive windows
    sure_nats: float = 60.0  # a wave that explains more than this skips every second window size
    followed: int = 8  # the most peaks of one scan that are followed
    follow_share: float = 0.6  # a wave that explains less than this fraction of the best one's nats is dropped
    piece: float = 4.0  # a peak that explains less than this multiple of its penalty may be a piece of a nearer wave
    clear_pieces: int = 2048  # that limit is dropped from this many pilots on, if there is also one for each element
    piece_share: float = 0.2  # such a peak must also explain less than this fraction of the residual
    piece_lead: float = 1.5  # the factor by which the whole wave must explain more than such a peak
    false_doubts: int = 2  # window scans for such peaks stop after this many failures
    new_level: float = 1.5  # the factor by which the residual power must change before failed window scans are repeated
    joined_nats: float = 400.0  # the cap on a piece's nats while its wave is followed again
    piece_left: float = 0.55  # a path left with less than this fraction of its gain by other waves was a piece of them
    whole_wave: float = 0.9  # a path visible on less than this fraction of the aperture may be a piece
    # flat_range: the cap on `min_range_m` in the prior, in D²/λ, so that a wrong value cannot fix a curvature
    flat_range: float = 60.0

    # Layouts with gaps or depth
    window_fill: float = 0.25  # a window with less than this fraction of the fullest window's elements is not scanned
    full_window: float = 0.9  # the least such fraction for the first window
    lobe_likeness: tuple[float, float] = (0.2, 0.4)  # a grating lobe's least squared correlation: on the grid, refined
    lobe_reach: float = 2.2  # the range of direction cosines searched for lobes; it includes those of half-wave spacing
    lobe_rings: int = 12  # the range of curvatures searched for lobes, in ± radians of RMS phase
    most_lobes: int = 24
    lobe_elements: int = 1024  # the size of the sample of elements on which lobes are compared
    lobe_doubt: float = 0.6  # a lobe is fitted if it loses less than this fraction of what its correlation predicts
    lobe_nats: float = 20.0  # if the predicted loss is below this, the lobe must improve the match to be fitted
    near_lobes: float = 0.3  # a lobe within this shift of direction cosine is due to gaps, not to the element spacing
    lobe_steps: int = 2  # Newton steps on each lobe
    longest_step_rad: float = 1.5  # the largest RMS phase change in one Newton step, on a lobe or in a window
    # dampings: initial Levenberg-Marquardt damping, for uniform layouts and for others, whose parameters are much more
    # correlated
    dampings: tuple[float, float] = (1e-4, 1e-7)
    gapped_cells: int = 1 << 18  # the budget in cells of a scan of the whole aperture inside the Fresnel distance
    past_horizon: float = 1.05  # the largest tilt of one hop that a lobe may have
    # chance_taper_nats: an extra penalty on tapers for one row of data: their largest gain without a shadow
    chance_taper_nats: float = 5.0
    first_bearing: float = 0.7  # the initial bearing of the first BS path on a curved surface
    split_room: float = 0.1  # the smallest shift of depth tilt between the hops of a curved cascade that is tried

    # Drift over the pilots
    drift_slots: int = 8  # the fewest time slots for which drift is tested
    drift_rounds: int = 5  # the most searches, each after removing the drift that the previous one found
    drift_nats: float = 4.0  # the extra penalty for a carrier offset, and for a residual concentrated in a few pilots
    wander: float = 4.0  # the threshold on the cumulative phase residual relative to noise; false alarms are 1 in 70
    settled_drift: float = 0.05  # phases that change by fewer nats per unknown do not trigger another search
    slow_drift: float = 0.25  # the most degrees of freedom per slot that are estimated from a direct path alone
    leading_tone: float = 0.15  # a tone over the pilots with more than this fraction of the power is a direct path
    offset_cells: int = 1 << 20  # the most cells in a scan over carrier offsets

    # Errors of the elements
    patch_width: float = 0.1  # regions and gaps narrower than this fraction of a side may be element errors
    # least_whiteness: the least value of 1 − (correlation of neighbours' residuals) that rules out a shadow
    least_whiteness: float = 0.75
    dead_nats: float = 6.0  # the log-likelihood ratio above which dead elements are tried
    surely_dead: float = 0.9  # the probability above which an element is reported as dead
    dead_rounds: int = 4  # the most further searches, each with the dead elements' signal restored
    restored_noise: float = 4.0  # a change of that signal by fewer noise variances does not trigger another search

    # Counts
    few_paths: int = 8  # costly moves are tried up to this many paths, over both hops
    clean_paths: int = 5  # the paths that uneven pilots support; at least two per signal direction plus two
    rich_paths: int = 11  # this many paths, `rich_rank` signal directions and a gross misfit indicate rich scattering
    rich_rank: int = 4
    batch_paths: int = 6  # the most paths added in one step
    batch_samples: int = 14  # the independent samples needed for each of those paths
    # scarce_pilots: up to this many pilots, spurious matches are common: without and with signal directions
    scarce_pilots: tuple[int, int] = (40, 24)
    smooth_subcarriers: int = 6  # from this many on, a smooth frequency response has fewer unknowns than free gains
    large_bs: int = 256  # above this many antennas, a BS path's slight curvature would cause patches
    typical_sizes: tuple[int, int] = (256, 1 << 14)  # the fewest pilots and elements for using an expected Hessian
    many_subcarriers: int = 144  # above this many, the search first runs on a subset of a third of this size
    joining_elements: int = 512  # below this many, restarts do not join pieces, which would double their time
    costly_elements: int = 1 << 16  # from this many on, tapers are tried only for a misfit or many paths
    valley_setbacks: int = 2  # the most consecutive undamped steps that may fail to lower the cost
    zoom_elements: int = 64  # the shortest line on which a `Zoom` is used
    window_elements: int = 8  # the shortest side of a window that is scanned
    repairs: int = 16  # the budget of failed repairs, each counted as the square of its number of paths
    random_restarts: tuple[int, int] = (12, 40)  # the most, if the noise is not identifiable and if it is
    coincident_starts: int = 8
    taper_iterations: int = 16
    brief_tapers: int = 5  # taper iterations if the spectrum has the better score
    taper_probes: int = 6  # simulated problems that measure a tapered fit's error


TUNING = Tuning()
