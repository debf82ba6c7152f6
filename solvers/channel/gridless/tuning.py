"""The thresholds of the search, with their units. `python -m benchmarks.ablation` measures what each move is worth."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # What a part must explain, in nats: a fit that gains one makes the data e times as probable
    path_nats: float = 5.7  # beyond the log of the places searched: noise then passes for a path once in thirty times
    axis_nats: float = 1.5  # more for a second angle, and for a delay
    curvature_nats: float = 4.0  # of a BS path
    subcarrier_nats: float = 2.0  # each gain of a path that follows no delay
    spectrum_nats: float = 3.0  # such a path, beyond its gains
    bs_response_nats: float = 10.0  # a base station that is not calibrated, beyond its deviations
    direct_nats: float = 6.0  # each number of a direct path, where the residual is diffuse channel
    spreading_nats: float = 2.0  # what falling amplitudes must be able to change, to be tried
    slope_nats: float = 4.0  # of the amplitude across a surface, beyond its Occam factor
    no_squint_nats: float = 2.0
    named_edge_nats: float = 2.3  # an edge between the subarrays that the user names
    edge_nats: float = 2.0  # any other, beyond the log of the places; twice this where subarrays are named
    taper_nats: float = 2.0  # each tapered path, for its variances
    named_taper_nats: float = 9.0  # tapers at all, where subarrays are named

    # Growth and averaging, in nats
    refit_nats: float = 0.3  # what any refit gains, so that a step which adds no path must gain more
    change_nats: float = 1.0  # what a discrete change or a restart must gain
    grid_loss_nats: float = 3.0  # what a scan loses of a weak path, and descent wins back
    window_loss_nats: float = 9.0  # the most that a closer look wins for a partly visible path
    clear_nats: float = 3.0  # the margin in a scan from which paths are added together; twice this after a closer look
    weak_path_discount_nats: float = 3.0  # beside tapers, since a chance match is shrunk there
    shrinkage_nats: float = 2.5  # a path that explains this much has half its gain in the posterior mean
    temperatures: tuple[float, float] = (2.0, 10.0)  # for a factor e of weight in the mean; aliases are fitted roughly
    trial_descent: tuple[int, float] = (3, 10.0)  # the most steps, and the precision
    final_descent: tuple[int, float] = (10, 1.0)
    valley_descent: tuple[int, float] = (20, 0.5)

    # The residual, in standard deviations above the noise
    quiet: float = 1.8  # below this, it is plainly noise
    loud: float = 2.7  # in the pilots' strong modes, from which a spectrum is tried
    misfit: float = 3.7
    gross_misfit: float = 7.0
    shadow: float = 4.0  # along one path, from which tapers are tried
    shadows: tuple[float, float] = (1.0, 2.3)  # along all paths, without and with named subarrays

    # Ratios of powers
    contrast: float = 10.0  # between two directions' weights; more would null a beam that is slightly off
    batch_ratio: float = 12.0  # the most by which paths that are added together may differ
    patch_ratio: float = 8.0  # a path this much weaker than its neighbour may only patch it
    same_beam: float = 0.6  # the squared correlation from which two BS paths arrive together
    known_beam: tuple[float, float] = (0.35, 0.7)  # on the merit of such a BS path, with one user path and with more
    stray_beams: float = 1.3  # the residual outside the signal's directions, over the data there
    stray_start: float = 0.45  # the best beam over the strongest direction, below which no beam is tried
    alias_correlation: float = 0.4  # the squared correlation through the pilots from which another angle is tried
    symmetry: float = 0.5  # that of the pilots with their own mirror image, from which the channel's is tried
    blind_gain: float = 0.05  # what the pilots see with less than this share of their mean gain is unseen
    uneven: float = 0.25  # the relative variance of their gain over the directions, from which they count as few
    spread: float = 0.1  # that of the pilots' squared singular values, from which they matter to a diffuse channel
    poor_fit: float = 0.05  # the share of the power left over that warrants effort where nothing shows the noise
    lost: float = 0.2  # the share left over from which a free BS response is tried afresh
    good_nmse: float = 0.004  # below it, one tapered fit is enough
    taper_gain: float = 30.0  # the most that tapers may lower a noise which nothing shows
    taper_error: float = 2.0  # on their posterior's error, since their variances were learned from the same data
    bounds: tuple[float, float, float] = (2.5, 1.3, 2.5)  # to the limits of path, diffuse and unseen errors

    # Shares
    most_unknowns: float = 0.45  # of the observations
    strong_direct: float = 0.85  # of the power: a constant with more is tried as a direct path
    prunable: float = 1.6  # of its price: a path that explains less is tried for removal
    sliver: float = 1 / 32  # of the aperture: gaps this narrow are tried closed
    wide_squint: float = 0.5  # of a beamwidth: from here, squint is chosen before the first scan
    least_weight: float = 0.02  # of a fit that still joins the mean
    hidden_shadows: float = 0.3  # of the power, that shadows are expected to change where the pilots do not see them
    patch_trust: float = 0.7  # of the belief in a fit under uneven pilots, left by each path beyond `clean_paths`
    plausible: float = 1.0  # of the prior energy in what such pilots do not see, that paths may claim in full

    # A spectrum in place of the weaker paths
    spectrum_overfit: tuple[float, float] = (0.3, 0.05)  # nats an unknown that it gains on white data, and their spread
    cluster_overfit: float = 5.0  # nats more for each of its first few clusters
    spectrum_error: float = 1.2  # on its expected error when it is weighed against paths, whose own is more cautious
    spectrum_nats_an_unknown: float = 2.0  # for a factor e of its weight, which its lead can raise by `spectrum_odds`
    spectrum_odds: float = 1.5
    slow_growth: float = 1.5  # what the subcarriers still share, over what the newest path explained
    unknowns_a_path: tuple[float, float] = (10.0, 25.0)  # of `most_paths`: from which paths may, and must, fall short
    along_paths: float = 0.3  # of the residual: where free gains on the subcarriers explain more, growth goes on
    outdone: float = 4.0  # noise variances an unknown, that the paths then leave
    ring_gap: float = 1.5  # in rings of `Aperture.first_ring_m`: curvatures that are closer stand in for each other
    ring_steps: tuple[float, ...] = (2.0, -2.0, 4.0)  # from the strongest path's curvature
    nearest_ring: float = 1.8  # the largest of those curvatures, times the aperture's size
    spectrum_rings: tuple[int, int] = (2, 4)  # the most, on one row and on several
    specular_share: float = 0.03  # of the power: a cell of the spectrum with more is a path, and not diffuse
    most_clusters: int = 128
    cluster_elements: int = 1 << 20  # the most clusters times elements, for memory
    small_pilots: int = 1 << 16  # entries, up to which their modes cost less than a spectrum
    scattering_pilots: int = 1 << 25  # entries, up to which a spectrum is tried

    # The search for near sources. A cell is one angle on one ring and subcarrier, and takes some nanoseconds
    scan_cells: tuple[int, int] = (1 << 21, 4)  # the most in a scan of the whole aperture: in all, or in rings
    window_cells: tuple[int, int] = (1 << 21, 8)  # the same for one scan of windows
    cheap_cells: int = 1 << 18  # up to which the whole aperture is its own first window
    last_resort: float = 16.0  # on `window_cells`, where much is unexplained and nothing else finds it
    window_samples: tuple[float, float] = (24.0, 128.0)  # a window's share of the samples: the least, and at first
    window_growth: float = 1.25  # of a side, from one size to the next
    sure_nats: float = 60.0  # from which a wave is followed over two sizes at once
    followed: int = 8  # peaks of one scan
    follow_share: float = 0.6  # of the best wave's nats, below which another is dropped
    piece: float = 4.0  # of its price: a peak that explains less may be a piece of a nearer wave
    clear_pieces: int = 2048  # pilots from which that limit is dropped, if they are as many as the elements
    piece_share: float = 0.2  # of what is unexplained: the same
    piece_lead: float = 1.5  # on the nats of such a peak, which the whole wave should explain
    false_doubts: int = 2  # such peaks that may prove to be none
    new_level: float = 1.5  # the factor by which the residual's power must change before fruitless looks are repeated
    joined_nats: float = 400.0  # the most that pieces of one wave count for while it is followed anew
    piece_left: float = 0.55  # of its gain: a path of which other waves leave less was a piece of them
    whole_wave: float = 0.9  # of the aperture: a path that lights less may be a piece
    flat_range: float = 60.0  # in D²/λ: no hint counts as farther, so that a wrong one cannot pin a curvature

    # Layouts with gaps or depth
    window_fill: float = 0.25  # of the fullest window's elements: one with fewer is not scanned
    full_window: float = 0.9  # the same, from which one may be the first to be scanned
    lobe_likeness: tuple[float, float] = (0.2, 0.4)  # the squared correlation of a grating lobe: on a grid, and refined
    lobe_reach: float = 2.2  # direction cosines within which lobes are sought, which holds a half-wave pitch's
    lobe_rings: int = 12  # radians of RMS phase, either way, within which their curvatures are
    most_lobes: int = 24
    lobe_elements: int = 1024  # on which lobes are compared
    lobe_doubt: float = 0.6  # of what a lobe should lose by its likeness: if it loses less, it is tried in full
    lobe_nats: float = 20.0  # the least such loss; with a smaller one the lobe must gain outright
    near_lobes: float = 0.3  # direction cosines within which a lobe comes from the gaps, and not from the pitch
    lobe_steps: int = 2  # of Newton's method, on each lobe
    longest_step_rad: float = 1.5  # the RMS phase of one such step, and of one in a window
    dampings: tuple[float, float] = (1e-4, 1e-7)  # of descent at first: gaps make parameters much more alike
    gapped_cells: int = 1 << 18  # that a scan of the whole aperture may spend on sources inside the Fresnel distance
    past_horizon: float = 1.05  # the longest tilt of one hop that a lobe may have
    chance_taper_nats: float = 5.0  # the most that tapers gain on one row without a shadow, which they must exceed
    first_bearing: float = 0.7  # at which the first BS path leaves a curved surface, until the data say otherwise
    split_room: float = 0.1  # of a tilt toward the front: the least by which a curved cascade's hops are split anew

    # Drift over the pilots
    drift_slots: int = 8  # the fewest in which it is looked for
    drift_rounds: int = 5  # the most searches, each without the drift that the last one showed
    drift_nats: float = 4.0  # beyond chance, for an offset, and where a few pilots hold most of the residual
    wander: float = 4.0  # the running sum of the phases' residuals over that of noise, which passes once in seventy
    settled_drift: float = 0.05  # nats for each of its unknowns: a smaller change is not worth another search
    slow_drift: float = 0.25  # of the slots: the most unknowns that a direct path alone can fix
    leading_tone: float = 0.15  # of the power, from which a tone over the pilots is taken for a direct path
    offset_cells: int = 1 << 20  # the most in a scan over carrier offsets

    # Errors of the elements
    patch_width: float = 0.1  # of a side: narrower regions and gaps may stand in for such errors
    least_whiteness: float = 0.75  # one less the residual's correlation between neighbours, from which it is no shadow
    dead_nats: float = 6.0  # by which the residual must favour dead elements for them to be tried
    surely_dead: float = 0.9  # the probability from which an element is listed
    dead_rounds: int = 4  # the most searches more, each with the dead elements' share put back
    restored_noise: float = 4.0  # noise variances: a smaller change of that share is not worth another search

    # Counts
    few_paths: int = 8  # over both hops, up to which costly moves are tried
    clean_paths: int = 5  # that uneven pilots support, or two for each BS direction and two more
    rich_paths: int = 11  # with `rich_rank` BS directions and a gross misfit, hard edges will not finish the job
    rich_rank: int = 4
    batch_paths: int = 6  # added in one step
    batch_samples: int = 14  # independent ones, for each of those
    scarce_pilots: tuple[int, int] = (40, 24)  # without and with BS directions: up to here, chance matches mislead
    smooth_subcarriers: int = 6  # from which a smooth amplitude has fewer unknowns than free ones
    large_bs: int = 256  # antennas, beyond which a slight curvature of a BS path would be patched by further paths
    typical_sizes: tuple[int, int] = (256, 1 << 14)  # pilots and elements from which a Hessian is taken as typical
    many_subcarriers: int = 144  # beyond which a third as many are searched first
    joining_elements: int = 512  # below which restarts join no pieces, since that would double their time
    costly_elements: int = 1 << 16  # from which tapers are tried only for a misfit or many paths
    valley_setbacks: int = 2  # undamped steps in a row that may fail to gain
    zoom_elements: int = 64  # the shortest line that is cut into cells
    window_elements: int = 8  # the shortest side of a window that is scanned alone
    repairs: int = 16  # that may fail, each counted as the square of its paths
    random_restarts: tuple[int, int] = (12, 40)  # where the data hide the noise, and where they show it
    coincident_starts: int = 8
    taper_iterations: int = 16
    brief_tapers: int = 5  # iterations beside a spectrum that leads
    taper_probes: int = 6  # simulated problems that measure a tapered fit's error


TUNING = Tuning()
