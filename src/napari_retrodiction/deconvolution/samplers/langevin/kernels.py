"""Steps of kinetic Langevin dynamics, in float32 on a `Grid`.

The integrator is BAOAB (Leimkuhler and Matthews): a momentum update by the force, half a position update, a partial
momentum refreshment, and half a position update. Each pixel has its own step size, which is equivalent to a diagonal
mass matrix. Positions reflect at zero, except those of a Gaussian field, which are signed.
"""

import math
from typing import NamedTuple

from ...._numerics.elementary import erfcx, exp, log
from ...._numerics.simd import (
    LANE_COUNT,
    Lanes,
    any_lane,
    inlined,
    kernel,
    load,
    maximum,
    minimum,
    reinterpret,
    routine,
    sqrt,
    store,
    where,
)
from ...._typing import Array
from ... import haar
from ...blur import BLUR_BUFFER_COUNT, SOURCE, TARGET, Blur, apply_blur
from ...grid import Grid, fill_halo

TOTAL_VARIATION, CURVATURE, WAVELET, GAUSSIAN_FIELD = range(4)
#: The rows of `Dynamics.fields`. COUNTS is negated where it is censored. WEIGHT is τ times the stencil mask, or the
#: scale of a `GaussianField`, which alone has a CENTRE. A position q has the further potential
#: LINEAR·q + QUADRATIC·q²/2.
COUNTS, EXPOSURE, DARK, WEIGHT, LINEAR, QUADRATIC, STEP, CENTRE = range(8)
#: The scratch buffers after those of the blur: x, then the prior's dual variables, at most `MAX_DUAL_COUNT`.
IMAGE = BLUR_BUFFER_COUNT
DUALS = IMAGE + 1
MAX_DUAL_COUNT = 6
#: These limits keep a chain stable far from equilibrium. Draws from the posterior do not reach them.
_MAX_MOMENTUM = 8.0
_MAX_COUNT_RATIO = 2000.0

RandomState = tuple[Lanes, Lanes, Lanes, Lanes]


class Dynamics(NamedTuple):
    """The constants that all chains of one problem share."""

    prior_kind: int
    grid: Grid
    fields: Array
    has_censored_counts: bool
    blur: Blur
    adjoint_blur: Blur
    #: The inverse pixel sizes in Z, Y and X.
    inverse_spacing: tuple[float, ...]
    #: The prior's norm is quadratic below this value.
    huber_threshold: float
    #: κ of a Gaussian field.
    bending_weight: float
    #: The fraction of the momentum that one step retains.
    persistence: float
    filter_bank: Array


@inlined
def _draw_noise(state: RandomState) -> tuple[Lanes, RandomState]:
    """Return triangular noise of variance 1/6, from the two halves of a word of xoshiro128+ (Blackman and Vigna).

    The momentum sums tens of these values, so it is close to Gaussian without a logarithm or a sine.
    """
    a, b, c, d = state
    bits = a + d
    c = c ^ a
    d = d ^ b
    first = reinterpret((bits >> 9) | 0x3F800000)
    second = reinterpret(((bits << 16) >> 9) | 0x3F800000)
    return first - second, (a ^ d, b ^ c, c ^ (b << 9), (d << 11) | (d >> 21))


@inlined
def _integrate_step(
    position: Lanes, momentum: Lanes, force: Lanes, step: Lanes, persistence: float, state: RandomState, reflect: bool
) -> tuple[Lanes, Lanes, RandomState]:
    """Return the position, the momentum and the random state after one BAOAB step."""
    momentum = minimum(maximum(momentum + step * force, -_MAX_MOMENTUM), _MAX_MOMENTUM)
    noise, state = _draw_noise(state)
    refreshed = persistence * momentum + math.sqrt(6 * (1 - persistence * persistence)) * noise
    position += 0.5 * step * (momentum + refreshed)
    if reflect:  # the noise is symmetric, so one reflection serves both position updates
        return abs(position), where(position < 0, -refreshed, refreshed), state
    return position, refreshed, state


@routine
def _compute_censored_score(bound: Lanes, rate: Lanes) -> Lanes:
    """Return the derivative by `rate` of log P(y ≥ `bound`) for y ~ Poisson(`rate`).

    The probability is the CDF of a gamma distribution, which is Φ(z) in the Wilson–Hilferty approximation.
    """
    slope = sqrt(bound) * exp(log(rate / bound) / 3)
    z = 3 * slope - 3 * sqrt(bound) + 1 / (3 * sqrt(bound))
    gaussian = exp(-0.5 * z * z)
    scaled_tail = erfcx(abs(z) * math.sqrt(0.5))
    hazard = where(z < 0, 2 / scaled_tail, gaussian / (1 - 0.5 * gaussian * scaled_tail)) / math.sqrt(2 * math.pi)
    return hazard * slope / rate


@routine
def _compute_likelihood_force(dynamics: Dynamics, image: Array, scratch: Array) -> None:
    """Write Hᵀ·exposure·(counts/expected − 1) to ``scratch[TARGET]``."""
    grid = dynamics.grid
    fields = dynamics.fields
    size = grid.size
    apply_blur(dynamics.blur, grid, image, scratch)
    for i in range(grid.start, grid.stop, LANE_COUNT):
        exposure = load(fields, EXPOSURE * size + i)
        expected = maximum(exposure * load(scratch, TARGET * size + i) + load(fields, DARK * size + i), 1e-9)
        counts = load(fields, COUNTS * size + i)
        ratio = counts / expected
        if dynamics.has_censored_counts and any_lane(counts < 0):
            ratio = where(counts < 0, 1 + _compute_censored_score(maximum(-counts, 1.0), expected), ratio)
        ratio = minimum(ratio, _MAX_COUNT_RATIO)
        store(scratch, SOURCE * size + i, exposure * (ratio - 1))
    fill_halo(grid, scratch[SOURCE])
    apply_blur(dynamics.adjoint_blur, grid, scratch[SOURCE], scratch)


@inlined
def _get_dual_range(grid: Grid) -> range:
    """Return the indices of the domain and of one more row and plane on each side, where forces read the duals."""
    margin = grid.strides[0] + grid.strides[1]
    return range(grid.start - margin, grid.stop + margin, LANE_COUNT)


@inlined
def _compute_gradient_duals(dynamics: Dynamics, image: Array, scratch: Array) -> None:
    """Write the derivatives of the total variation with respect to the forward differences in X, Y and Z."""
    z, y, x = dynamics.grid.strides
    scale_z, scale_y, scale_x = dynamics.inverse_spacing
    size = dynamics.grid.size
    min_square = dynamics.huber_threshold**2
    for i in _get_dual_range(dynamics.grid):
        value = load(image, i)
        dy = scale_y * (load(image, i + y) - value)
        dx = scale_x * (load(image, i + x) - value)
        dz = scale_z * (load(image, i + z) - value) if z else value * 0
        factor = load(dynamics.fields, WEIGHT * size + i) / sqrt(maximum(dx * dx + dy * dy + dz * dz, min_square))
        store(scratch, DUALS * size + i, scale_x * dx * factor)
        store(scratch, (DUALS + 1) * size + i, scale_y * dy * factor)
        if z:
            store(scratch, (DUALS + 2) * size + i, scale_z * dz * factor)


@inlined
def _compute_gradient_force(grid: Grid, scratch: Array, index: int) -> Lanes:
    z, y, x = grid.strides
    size = grid.size
    i = index + DUALS * size
    force = load(scratch, i) - load(scratch, i - x) + load(scratch, i + size) - load(scratch, i + size - y)
    return force + load(scratch, i + 2 * size) - load(scratch, i + 2 * size - z) if z else force


@inlined
def _compute_second_difference(values: Array, i: int, stride: int) -> Lanes:
    return load(values, i - stride) + load(values, i + stride) - 2 * load(values, i)


@inlined
def _compute_mixed_difference(values: Array, i: int, first: int, second: int) -> Lanes:
    return load(values, i + first + second) - load(values, i + first) - load(values, i + second) + load(values, i)


@inlined
def _compute_hessian_duals(dynamics: Dynamics, root: Array, scratch: Array) -> None:
    """Write the derivatives of the curvature penalty with respect to the differences XX, YY, XY, ZZ, ZX and ZY."""
    z, y, x = dynamics.grid.strides
    size = dynamics.grid.size
    min_square = dynamics.huber_threshold**2
    scale_z = dynamics.inverse_spacing[0] ** 2
    scale_y = dynamics.inverse_spacing[1] ** 2
    scale_x = dynamics.inverse_spacing[2] ** 2
    for i in _get_dual_range(dynamics.grid):
        xx = _compute_second_difference(root, i, x)
        yy = _compute_second_difference(root, i, y)
        xy = _compute_mixed_difference(root, i, x, y)
        lateral = scale_x * scale_x * xx, scale_y * scale_y * yy, 2 * scale_x * scale_y * xy
        axial = lateral  # gives the variable a type; it is read only if z is not 0
        square = xx * lateral[0] + yy * lateral[1] + xy * lateral[2]
        if z:
            zz = _compute_second_difference(root, i, z)
            zx = _compute_mixed_difference(root, i, z, x)
            zy = _compute_mixed_difference(root, i, z, y)
            axial = scale_z * scale_z * zz, 2 * scale_z * scale_x * zx, 2 * scale_z * scale_y * zy
            square += zz * axial[0] + zx * axial[1] + zy * axial[2]
        factor = load(dynamics.fields, WEIGHT * size + i) / sqrt(maximum(square, min_square))
        for k in range(3):
            store(scratch, (DUALS + k) * size + i, lateral[k] * factor)
            if z:
                store(scratch, (DUALS + 3 + k) * size + i, axial[k] * factor)


@inlined
def _compute_hessian_force(grid: Grid, scratch: Array, index: int) -> Lanes:
    z, y, x = grid.strides
    size = grid.size
    i = index + DUALS * size
    gradient = (
        _compute_second_difference(scratch, i, x)
        + _compute_second_difference(scratch, i + size, y)
        + _compute_mixed_difference(scratch, i + 2 * size, -x, -y)
    )
    if z:
        gradient += (
            _compute_second_difference(scratch, i + 3 * size, z)
            + _compute_mixed_difference(scratch, i + 4 * size, -z, -x)
            + _compute_mixed_difference(scratch, i + 5 * size, -z, -y)
        )
    return -gradient


@inlined
def _apply_laplacian(dynamics: Dynamics, values: Array, i: int) -> Lanes:
    """Return the negated sum of the second differences, which is positive semi-definite."""
    z, y, x = dynamics.grid.strides
    scale_z, scale_y, scale_x = dynamics.inverse_spacing
    total = scale_y**2 * _compute_second_difference(values, i, y) + scale_x**2 * _compute_second_difference(
        values, i, x
    )
    return -(total + scale_z**2 * _compute_second_difference(values, i, z)) if z else -total


@inlined
def _compute_field_duals(dynamics: Dynamics, root: Array, scratch: Array) -> None:
    """Write the scaled deviation v of a Gaussian field, and then L·v."""
    grid = dynamics.grid
    size = grid.size
    for i in range(grid.halo_start, size - grid.halo_start, LANE_COUNT):
        deviation = load(root, i) - load(dynamics.fields, CENTRE * size + i)
        store(scratch, DUALS * size + i, load(dynamics.fields, WEIGHT * size + i) * deviation)
    for i in _get_dual_range(grid):
        store(scratch, (DUALS + 1) * size + i, _apply_laplacian(dynamics, scratch, DUALS * size + i))


@inlined
def _compute_field_force(dynamics: Dynamics, scratch: Array, index: int) -> Lanes:
    size = dynamics.grid.size
    i = (DUALS + 1) * size + index
    gradient = load(scratch, i) + dynamics.bending_weight * _apply_laplacian(dynamics, scratch, i)
    return -load(dynamics.fields, WEIGHT * size + index) * gradient


@inlined
def _compute_pointwise_force(fields: Array, size: int, i: int, position: Lanes) -> Lanes:
    return -load(fields, LINEAR * size + i) - load(fields, QUADRATIC * size + i) * position


@routine
def _advance_pixels(
    dynamics: Dynamics, positions: Array, momenta: Array, scratch: Array, state: RandomState
) -> RandomState:
    """Take one step for total variation, whose position is x, or for a prior whose position is √x."""
    grid = dynamics.grid
    fields = dynamics.fields
    size = grid.size
    prior_kind = dynamics.prior_kind
    fill_halo(grid, positions)
    if prior_kind != TOTAL_VARIATION:
        for i in range(grid.halo_start, size - grid.halo_start, LANE_COUNT):
            store(scratch, IMAGE * size + i, load(positions, i) * load(positions, i))
        _compute_likelihood_force(dynamics, scratch[IMAGE], scratch)
        if prior_kind == CURVATURE:
            _compute_hessian_duals(dynamics, positions, scratch)
        else:
            _compute_field_duals(dynamics, positions, scratch)
    else:
        _compute_likelihood_force(dynamics, positions, scratch)
        _compute_gradient_duals(dynamics, positions, scratch)
    for i in range(grid.start, grid.stop, LANE_COUNT):
        position = load(positions, i)
        force = load(scratch, TARGET * size + i)
        if prior_kind == CURVATURE:
            force = 2 * position * force + _compute_hessian_force(grid, scratch, i)
        elif prior_kind == GAUSSIAN_FIELD:
            force = 2 * position * force + _compute_field_force(dynamics, scratch, i)
        else:
            force = force + _compute_gradient_force(grid, scratch, i)
        force += _compute_pointwise_force(fields, size, i, position)
        step = load(fields, STEP * size + i)
        position, momentum, state = _integrate_step(
            position, load(momenta, i), force, step, dynamics.persistence, state, prior_kind != GAUSSIAN_FIELD
        )
        store(positions, i, position)
        store(momenta, i, momentum)
    return state


@routine
def _advance_coefficients(
    dynamics: Dynamics, positions: Array, momenta: Array, scratch: Array, state: RandomState
) -> RandomState:
    """Take one step for the wavelet prior. A stiff quadratic penalty on negative x replaces the reflection."""
    grid = dynamics.grid
    fields = dynamics.fields
    size = grid.size
    bands = scratch[IMAGE:]
    for i in range(0, positions.size, LANE_COUNT):
        store(bands, i, load(positions, i))
    haar.reconstruct_image(grid, dynamics.filter_bank, bands)
    fill_halo(grid, bands[0])
    _compute_likelihood_force(dynamics, bands[0], scratch)
    for i in range(grid.start, grid.stop, LANE_COUNT):
        value = load(bands, i)
        step = maximum(load(fields, STEP * size + i), 1e-9)
        penalty_gradient = minimum(value, 0.0) / (step * step)
        force = load(scratch, TARGET * size + i) + _compute_pointwise_force(fields, size, i, value)
        store(bands, i, force - penalty_gradient)
    haar.decompose_image(grid, dynamics.filter_bank, bands)
    for band_start in range(0, positions.size, size):
        for i in range(grid.start, grid.stop, LANE_COUNT):
            position = load(positions, band_start + i)
            step = load(fields, STEP * size + i)
            gradient = load(fields, WEIGHT * size + i) * position / maximum(abs(position), dynamics.huber_threshold)
            force = load(bands, band_start + i) - gradient
            position, momentum, state = _integrate_step(
                position, load(momenta, band_start + i), force, step, dynamics.persistence, state, False
            )
            store(positions, band_start + i, position)
            store(momenta, band_start + i, momentum)
    return state


@kernel
def advance_chain(
    dynamics: Dynamics, positions: Array, momenta: Array, scratch: Array, random_words: Array, step_count: int
) -> None:
    """Take `step_count` steps. `positions`, `momenta` and `random_words` are updated in place."""
    state = (
        load(random_words, 0),
        load(random_words, LANE_COUNT),
        load(random_words, 2 * LANE_COUNT),
        load(random_words, 3 * LANE_COUNT),
    )
    for _ in range(step_count):
        if dynamics.prior_kind == WAVELET:
            state = _advance_coefficients(dynamics, positions, momenta, scratch, state)
        else:
            state = _advance_pixels(dynamics, positions[0], momenta[0], scratch, state)
    for k in range(4):
        store(random_words, k * LANE_COUNT, state[k])
