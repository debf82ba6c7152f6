"""The paper's derivation, line by line: each printed line in dense NumPy, and again in operators."""

from types import SimpleNamespace

import dense
import numpy as np
import pytest
from dense import column_khatri_rao, row_khatri_rao
from hypothesis import given
from hypothesis import strategies as st

from fresnelops.operators import (
    Aperture,
    ColumnKhatriRao,
    Diagonal,
    FarFieldDictionary,
    GainOperator,
    Kronecker,
    KroneckerLift,
    MaskedDictionary,
    PolarDictionary,
    RealForm,
    RowKhatriRao,
    SelectedColumns,
    SubarrayDictionary,
    UncompressedGainOperator,
    VisibilityOperator,
    WaveDictionary,
    as_operator,
    point_sources,
    unvec,
    vec,
)
from fresnelops.operators.testing import assert_same_operator, check_operator
from fresnelops.operators.testing.strategies import arrays, masks, phases, sizes

CARRIER = 28e9
WAVELENGTH = dense.LIGHT_SPEED / CARRIER


def same(got, expected):
    np.testing.assert_allclose(np.ravel(got), np.ravel(expected), rtol=0, atol=1e-10 * (1 + abs(expected).max()))


@st.composite
def links(draw, dividing=True, off_grid=False):
    """A small cascade. Lower-case names are dense references and capitals are operators."""
    m, k, rings, pilots = draw(sizes(3)), draw(sizes(3)), draw(sizes(2)), draw(sizes(3))
    n = k * draw(sizes(2)) + (0 if dividing else draw(sizes(2, 0)))
    atoms = n * rings
    by_angle, by_curvature, at_bs = (
        draw(arrays(size, float)) * draw(masks(size)) * 0.1 * off_grid for size in (atoms, atoms, m)
    )
    phi_s = draw(masks((k, atoms)))
    polar = PolarDictionary(n, carrier_hz=CARRIER, rings=rings).off_grid(by_angle, 100 * by_curvature)
    e = draw(phases((n, pilots)))
    return SimpleNamespace(
        m=m,
        n=n,
        k=k,
        e=e,
        eta=e[:, 0],
        a=draw(arrays((m, n))),
        b=draw(arrays(atoms)),
        x=draw(arrays(m * atoms)) * np.repeat(draw(masks(atoms)) | (np.arange(atoms) == 0), m),
        phi_s=phi_s,
        phi=dense.expansion(n, k) @ phi_s,
        q=dense.polar(n, CARRIER, rings, by_angle, 100 * by_curvature),
        f_m=dense.far_field(m, dense.angle_grid(m) + at_bs),
        f_n=dense.far_field(n),
        Q=polar,
        MASKED=MaskedDictionary(polar, phi_s),
        F_M=FarFieldDictionary(m).off_grid(at_bs),
        F_N=FarFieldDictionary(n),
        SELECT=Kronecker(e[:, :1].T, np.eye(m)),
    )


@given(links())
def test_2_to_7_the_sparse_model_is_the_sum_over_paths(s):
    angles, curvatures = dense.polar_grid(s.n, CARRIER, len(s.b) // s.n)
    atoms = dense.fresnel(dense.centred(s.n, WAVELENGTH / 2), WAVELENGTH, angles, curvatures)
    h_u = sum(gain * atom * visible for gain, atom, visible in zip(s.b, atoms.T, s.phi.T, strict=True))  # (2)
    hop = sum(s.a[i, j] * np.outer(s.f_m[:, i], s.f_n[:, j].conj()) for i, j in np.ndindex(s.a.shape))  # (3)
    stacked = np.concatenate([hop @ np.diag(eta) @ h_u for eta in s.e.T])  # (4) to (6)
    same(s.F_M @ s.a @ s.F_N.H @ Diagonal(s.eta) @ s.MASKED @ s.b, stacked[: s.m])  # (7)
    same(UncompressedGainOperator(s.e, s.MASKED, s.F_N, s.F_M) @ vec(np.kron(s.b[None], s.a)), stacked)


@given(links())
def test_8_step_by_step(s):
    w, select, b_row = s.q * s.phi, dense.selector(s.eta, s.m), s.b[None]
    hop, coupled = s.f_m @ s.a @ s.f_n.conj().T, np.kron(b_row, s.a)
    h = hop @ np.diag(s.eta) @ (w @ s.b)
    same(hop @ np.diag(w @ s.b) @ s.eta, h)
    same(select @ dense.vec(hop @ np.diag(w @ s.b)), h)  # (a)
    same(select @ dense.vec(s.f_m @ column_khatri_rao(b_row @ w.T, s.a @ s.f_n.conj().T)), h)  # (b)
    same(select @ dense.vec(s.f_m @ coupled @ column_khatri_rao(w.T, s.f_n.conj().T)), h)  # (c)
    same(select @ np.kron(column_khatri_rao(w.T, s.f_n.conj().T).T, s.f_m) @ dense.vec(coupled), h)  # (d)
    same(select @ np.kron(row_khatri_rao(w, s.f_n.conj()), s.f_m) @ dense.vec(coupled), h)  # (e)

    def selected(operator):
        return s.SELECT @ vec(as_operator(operator).to_dense())

    pair = ColumnKhatriRao(s.MASKED.T, s.F_N.H)
    same(selected(s.F_M @ s.a @ s.F_N.H @ Diagonal(s.MASKED @ s.b)), h)  # (a)
    same(selected(s.F_M @ ColumnKhatriRao(b_row @ s.MASKED.T, s.a @ s.F_N.H)), h)  # (b)
    same(selected(s.F_M @ Kronecker(b_row, s.a) @ pair), h)  # (c)
    same(s.SELECT @ Kronecker(pair.T, s.F_M) @ vec(coupled), h)  # (d)
    same(s.SELECT @ Kronecker(RowKhatriRao(s.MASKED, s.F_N.conj()), s.F_M) @ vec(coupled), h)  # (e)


@given(links(dividing=False))
def test_8_as_one_operator(s):
    reference = np.kron(s.e.T @ row_khatri_rao(s.q * s.phi, s.f_n.conj()), s.f_m)
    check_operator(UncompressedGainOperator(s.e, s.MASKED, s.F_N, s.F_M), reference, atol=1e-12)


@given(sizes(12), sizes(3), st.data())
def test_proposition_1_each_coupled_column_is_a_near_field_atom(n, rings, data):
    """With the paper's vectors, from the first element: the angles add, wrap, and leave the curvature alone."""
    angles, curvatures = dense.polar_grid(n, CARRIER, rings)
    positions, phi = np.arange(n) * WAVELENGTH / 2, data.draw(masks((n, n * rings)))
    w_bar = dense.fresnel(positions, WAVELENGTH, angles, curvatures) * phi
    summed = (np.add.outer(angles, dense.angle_grid(n)).ravel() + 1) % 2 - 1
    expected = dense.fresnel(positions, WAVELENGTH, summed, curvatures.repeat(n)) * phi.repeat(n, axis=1)
    assert_same_operator(RowKhatriRao(w_bar, FarFieldDictionary(n).conj()), expected)


def test_proposition_1_fails_with_the_printed_difference_of_angles():
    n, (angles, curvatures) = 4, dense.polar_grid(4, CARRIER, 2)
    positions = np.arange(n) * WAVELENGTH / 2
    coupled = RowKhatriRao(dense.fresnel(positions, WAVELENGTH, angles, curvatures), FarFieldDictionary(n).conj())
    printed = np.subtract.outer(angles, dense.angle_grid(n)).ravel()
    with pytest.raises(AssertionError, match="differs"):
        assert_same_operator(coupled, dense.fresnel(positions, WAVELENGTH, printed, curvatures.repeat(n)))


@given(links(dividing=False), st.data())
def test_9_and_10_the_compressed_model_gives_the_same_channel(s, data):
    # One user path per ring, so that paths which land on one atom share their visibility.
    n, rings = s.n, len(s.b) // s.n
    cells = [data.draw(sizes(n - 1, 0)) for _ in range(rings)]
    b, x, phi_bar = np.zeros_like(s.b), np.zeros((s.m, len(s.b)), complex), np.ones_like(s.phi_s)
    # Two grid angles of an even N add up to half a cell off the grid.
    shift = 0 if n % 2 else 1 / n
    q = dense.polar(n, CARRIER, rings, shift)
    for ring, cell in enumerate(cells):
        atom = ring * n + cell
        b[atom], phi_bar[:, ring * n : (ring + 1) * n] = s.b[atom], s.phi_s[:, [atom]]
        for j in range(n):
            landed = ring * n + (cell + j - n // 2) % n
            x[:, landed] += b[atom] * s.a[:, j] * s.q[0, atom] / q[0, landed]  # atoms have zero phase at the centre
    assert np.count_nonzero(x) == np.count_nonzero(np.kron(b[None], s.a))

    h = UncompressedGainOperator(s.e, s.MASKED, s.F_N, s.F_M) @ vec(np.kron(b[None], s.a))
    same(dense.over_pilots(dense.d1, s.e, q, dense.expansion(n, s.k) @ phi_bar, s.f_m) @ dense.vec(x), h)
    same(GainOperator(s.e, MaskedDictionary(s.Q.off_grid(shift), phi_bar), s.F_M) @ vec(x), h)


@given(links(dividing=False))
def test_11_gain_operator(s):
    reference = dense.over_pilots(dense.d1, s.e, s.q, s.phi, s.f_m)
    check_operator(GainOperator(s.e, s.MASKED, s.F_M), reference, atol=1e-12)


@given(links())
def test_12_step_by_step(s):
    select, ones = dense.selector(s.eta, s.m), np.ones((s.m, s.m))
    h, left = select @ np.kron(s.q * s.phi, s.f_m) @ s.x, np.kron(s.x[None], select)
    same(left @ dense.vec(np.kron(s.q * s.phi, s.f_m)), h)  # (f)
    same(left @ dense.vec(np.kron(s.q, s.f_m) * np.kron(s.phi, ones)), h)  # (g)
    same(left @ np.diag(dense.vec(np.kron(s.q, s.f_m))) @ dense.vec(np.kron(s.phi, ones)), h)  # (h)

    left, unmasked, spread = Kronecker(s.x[None], s.SELECT), Kronecker(s.Q, s.F_M), Kronecker(s.phi, ones).to_dense()
    same(s.SELECT @ Kronecker(s.MASKED, s.F_M) @ s.x, h)
    same(left @ vec(Kronecker(s.MASKED, s.F_M).to_dense()), h)  # (f)
    same(left @ vec(MaskedDictionary(unmasked, spread).to_dense()), h)  # (g)
    same(left @ Diagonal(vec(unmasked.to_dense())) @ vec(spread), h)  # (h)


@given(st.tuples(sizes(4), sizes(4)).flatmap(arrays), st.tuples(sizes(4), sizes(4)).flatmap(arrays))
def test_13_lemma_1(a, b):
    same(dense.lift(a, b.shape) @ dense.vec(b), dense.vec(np.kron(b, a)))
    same(KroneckerLift(a, b.shape) @ vec(b), dense.vec(np.kron(b, a)))
    check_operator(KroneckerLift(a, b.shape), dense.lift(a, b.shape))


@given(links(dividing=False))
def test_14_visibility_of_each_element(s):
    reference = dense.over_pilots(dense.d2, s.e, s.q, s.f_m, s.x)
    same(reference @ dense.vec(s.phi), dense.over_pilots(dense.d1, s.e, s.q, s.phi, s.f_m) @ s.x)
    check_operator(VisibilityOperator(s.e, s.Q, s.F_M, s.x, s.n), reference, atol=1e-12)
    entries = Diagonal(vec(Kronecker(s.Q, s.F_M).to_dense()))
    as_printed = Kronecker(s.x[None], s.SELECT) @ entries @ KroneckerLift(np.ones((s.m, s.m)), s.q.shape)
    assert_same_operator(as_printed, reference[: s.m], atol=1e-12)


@given(links(dividing=False, off_grid=True))
def test_15_to_17_off_the_grid(s):
    check_operator(s.Q, s.q)
    check_operator(s.F_M, s.f_m)
    h = dense.over_pilots(dense.d1, s.e, s.q, s.phi, s.f_m) @ s.x
    same(dense.over_pilots(dense.d2, s.e, s.q, s.f_m, s.x) @ dense.vec(s.phi), h)
    same(GainOperator(s.e, s.MASKED, s.F_M) @ s.x, h)
    same(VisibilityOperator(s.e, s.Q, s.F_M, s.x, s.k) @ vec(s.phi_s), h)


@given(links(off_grid=True))
def test_23_and_42_both_models_on_subarrays(s):
    d1 = dense.over_pilots(dense.d1, s.e, s.q, np.kron(s.phi_s, np.ones((s.n // s.k, 1))), s.f_m)
    d2 = dense.over_pilots(dense.d2_of_subarrays, s.e, s.q, s.f_m, s.x, s.k)
    same(d2 @ dense.vec(s.phi_s), d1 @ s.x)
    check_operator(GainOperator(s.e, s.MASKED, s.F_M), d1, atol=1e-12)
    check_operator(VisibilityOperator(s.e, s.Q, s.F_M, s.x, s.k), d2, atol=1e-12)


@given(links(off_grid=True))
def test_43_real_form_on_the_active_atoms(s):
    active = unvec(s.x, (s.m, len(s.b))).any(axis=0) | (np.arange(len(s.b)) == 0)
    kept = np.flatnonzero(active.repeat(s.k))
    d2 = dense.over_pilots(dense.d2_of_subarrays, s.e, s.q, s.f_m, s.x, s.k)[:, kept]
    real = RealForm(SelectedColumns(VisibilityOperator(s.e, s.Q, s.F_M, s.x, s.k), kept))
    check_operator(real, np.vstack([d2.real, d2.imag]), atol=1e-12)
    same(real @ vec(s.phi_s[:, active]), RealForm.stack(GainOperator(s.e, s.MASKED, s.F_M) @ s.x))


@given(links(dividing=False))
def test_assbl_structured_dictionary(s):
    """Σ x_q a_q ⊙ (J b̄_q) = Φ vec(B diag(x)), with Φ_q = diag(a_q) J."""
    j = dense.expansion(s.n, s.k)
    structured = SubarrayDictionary(s.Q, s.k)
    check_operator(structured, np.hstack([np.diag(atom) @ j for atom in s.q.T]))
    h = sum(gain * atom * (j @ visible) for gain, atom, visible in zip(s.b, s.q.T, s.phi_s.T, strict=True))
    same(structured @ vec(s.phi_s @ np.diag(s.b)), h)


@given(sizes(4), sizes(4), sizes(6), st.data())
def test_assbl_adaptive_dictionary(subarrays, each, angles, data):
    n, grid = subarrays * each, dense.angle_grid(angles)
    ranges = 0.3 + abs(data.draw(arrays(angles, float)))
    atoms = dense.fresnel(dense.centred(n, WAVELENGTH / 2), WAVELENGTH, grid, (1 - grid**2) / ranges)
    j, aperture = np.kron(np.eye(subarrays), np.ones((each, 1))), Aperture(n, CARRIER)
    waves = WaveDictionary(aperture, point_sources(aperture, grid, ranges), exact=False)
    check_operator(SubarrayDictionary(waves, subarrays), np.hstack([np.diag(atom) @ j for atom in atoms.T]))
