"""The iterative estimator of the `Learned` prior: what each stage gives the network, and what it does with the outputs.

The estimate is u = √x, whose shot noise has a standard deviation of ½. Each stage computes candidate steps for u from
the forward model. The network only weights these steps at each pixel, so one 2-D network serves any PSF, and volumes
slice by slice.

Arrays are (…, Z, Y, X). The code runs on NumPy for inference and on PyTorch for training: `xp` is either module, and
`fft` is `scipy.fft` or `torch.fft`.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..._typing import Array

STAGE_COUNT = 4
#: The network passes this many channels to its next stage. The first `_AXIAL_STATE_SIZE` also reach adjacent slices.
STATE_SIZE = 12
_AXIAL_STATE_SIZE = 4
#: The iterations of the weighted least-squares solver that give a candidate step.
_SOLVER_ITERATIONS = (1, 3, 9)
_WIENER_REGULARIZERS = (0.3, 0.02, 0.001)
_FLUX_SIGMAS = (1.5, 4.0, 10.0)
_BLUR_SIGMAS = (1.0, 2.5, 6.0)
#: It is added to the expected counts to bound the standardised residual of a photon in the dark.
_MIN_VARIANCE = 0.03

#: Maps the input channels to the output channels.
Network = Callable[[list[Array]], list[Array]]


class Measurement(NamedTuple):
    """The arrays of a `Problem`, in single precision."""

    counts: Array
    exposure: Array
    dark: Array
    is_censored: Array
    #: The result of `denoise_counts`.
    denoised: Array
    transfer_function: Array


class Estimate(NamedTuple):
    #: The square root of the posterior mean of x.
    root: Array
    #: The standard deviation of the error of u. It is less than `root`.
    std: Array


class Estimator:
    def __init__(self, measurement: Measurement, xp: Any, fft: Any) -> None:
        self._measurement = measurement
        self._xp = xp
        self._fft = fft
        self._shape = tuple(measurement.counts.shape[-3:])
        self._axes = (-3, -2, -1) if self._shape[0] > 1 else (-2, -1)
        self._blur = measurement.transfer_function
        self._adjoint = xp.conj(self._blur) + 0  # the addition makes PyTorch evaluate the conjugate once
        self._wiener_filters = [self._adjoint / (abs(self._blur) ** 2 + item) for item in _WIENER_REGULARIZERS]
        self._wiener_gains = [self._compute_noise_gain(item) for item in self._wiener_filters]
        self._flux_filters = [self._make_gaussian_filter(sigma, sigma / 2) for sigma in _FLUX_SIGMAS]
        self._blur_filters = [self._make_gaussian_filter(sigma, sigma / 2) for sigma in _BLUR_SIGMAS]
        self._blur_filters.append(self._make_gaussian_filter(0, 2))
        (self.sensitivity,) = self._apply_filters(measurement.exposure, self._adjoint)

    def _make_gaussian_filter(self, sigma: float, sigma_z: float) -> Array:
        """Return the transfer function of the discrete Gaussian kernel, which is positive for any `sigma`."""
        xp = self._xp
        depth, height, width = self._shape
        frequencies = self._fft.fftfreq(depth), self._fft.fftfreq(height), self._fft.rfftfreq(width)
        z, y, x = (xp.asarray(xp.cos(2 * math.pi * item) - 1, dtype=xp.float32) for item in frequencies)
        return xp.exp(sigma_z**2 * z[:, None, None] + sigma**2 * (y[:, None] + x))

    def _apply_filters(self, image: Array, *transfer_functions: Array) -> list[Array]:
        shape = self._shape[-len(self._axes) :]
        spectrum = self._fft.rfftn(image, shape, self._axes)
        return [self._fft.irfftn(spectrum * item, shape, self._axes) for item in transfer_functions]

    @staticmethod
    def _compute_noise_gain(transfer_function: Array) -> Array:
        """Return about the standard deviation of white noise of unit variance after this filter."""
        return (abs(transfer_function) ** 2).mean((-3, -2, -1))[..., None, None, None] ** 0.5

    def _compress(self, values: Array) -> Array:
        """Return a function of `values` that is linear near zero and logarithmic beyond 1."""
        return self._xp.copysign(self._xp.log(1 + abs(values)), values)

    def _bound_step(self, step: Array, std: Array) -> Array:
        return 3 * std * self._xp.tanh(step / (3 * std))

    def run_stages(self, network: Network) -> Iterator[Estimate]:
        """Yield the estimate after each of `STAGE_COUNT` stages."""
        xp = self._xp
        estimate = self._make_initial_estimate()
        state = [xp.zeros_like(estimate.root)] * STATE_SIZE
        for stage in range(STAGE_COUNT):
            inputs, steps = self._compute_features(estimate, stage)
            inputs += state + [xp.roll(item, shift, -3) for item in state[:_AXIAL_STATE_SIZE] for shift in (1, -1)]
            outputs = network(inputs)
            state = [xp.tanh(item) for item in outputs[-STATE_SIZE:]]
            estimate = self._apply_outputs(estimate, steps, outputs)
            yield estimate
            estimate = self.stop_gradient(estimate)

    def stop_gradient(self, estimate: Estimate) -> Estimate:
        """Return `estimate`. Training overrides this, so that gradients pass between stages by the state alone."""
        return estimate

    def _make_initial_estimate(self) -> Estimate:
        """Return the denoised counts, extrapolated to unobserved pixels by normalised convolution."""
        measurement = self._measurement
        filters = [self._make_gaussian_filter(sigma, sigma / 2) for sigma in (30.0, 10.0, 4.0, 1.5, 0.3)]
        signals = self._apply_filters(measurement.denoised - measurement.dark, *filters)
        exposures = self._apply_filters(measurement.exposure, *filters)
        image: Any = 0.01
        for signal, exposure, weight in zip(signals, exposures, (1e-3, 0.02, 0.05, 0.05, 0.03), strict=True):
            image = (signal.clip(min=0) + weight * image) / (exposure + weight)
        root = (image + 1e-4) ** 0.5
        return Estimate(root, 0.3 * root)

    def _compute_solver_steps(self, estimate: Estimate, residual: Array, precision: Array) -> list[Array]:
        """Return iterates of the correction that fits `residual` under independent errors of `estimate.std`.

        The solver is Nesterov's method with a diagonal majorant of the Hessian. It has no global step size, so the
        result at a pixel does not depend on distant parts of the image.
        """
        xp = self._xp
        exposure = self._measurement.exposure
        image = estimate.root**2
        scale = estimate.std * (2 * estimate.root + estimate.std)
        weight = exposure**2 * precision

        def apply_hessian(values: Array) -> Array:
            return self._apply_filters(weight * self._apply_filters(values, self._blur)[0], self._adjoint)[0]

        (gradient,) = self._apply_filters(exposure * precision * residual, self._adjoint)
        prior_precision = scale**-2
        step_size = 1 / (abs(apply_hessian(scale)) / scale + prior_precision)
        correction = previous = xp.maximum(step_size * gradient, -image)
        steps = []
        for iteration in range(1, max(_SOLVER_ITERATIONS) + 1):
            if iteration > 1:
                point = correction + (iteration - 1) / (iteration + 1) * (correction - previous)
                update = step_size * (gradient - apply_hessian(point) - prior_precision * point)
                previous, correction = correction, xp.maximum(point + update, -image)
            if iteration in _SOLVER_ITERATIONS:
                steps.append((image + correction).clip(min=0) ** 0.5 - estimate.root)
        return steps

    def _compute_features(self, estimate: Estimate, stage: int) -> tuple[list[Array], list[Array]]:
        """Return the network's input channels, which broadcast to the shape of the counts, and the candidate steps."""
        xp = self._xp
        counts, exposure, dark, is_censored, denoised, _ = self._measurement
        root, std = estimate
        expected = exposure * self._apply_filters(root**2, self._blur)[0].clip(min=0) + dark + 1e-4
        is_informative = (exposure > 0) & ~(is_censored & (expected > counts))
        residual = (counts - expected) * is_informative
        precision = is_informative / (expected + _MIN_VARIANCE)

        smooth_roots = [*self._apply_filters(root, *self._blur_filters), xp.roll(root, 1, -3), xp.roll(root, -1, -3)]
        steps = [item - root for item in smooth_roots]
        inputs = [self._compress(4 * step / (root + 0.03)) for step in steps[: len(_BLUR_SIGMAS)]]
        steps += self._compute_solver_steps(estimate, residual, precision)
        inputs += [self._compress(step * scale) for scale in (4, 1 / std) for step in steps]
        # Blurring a bright edge would move it by many times its error, so these steps are bounded.
        steps[: len(smooth_roots)] = [self._bound_step(step, std) for step in steps[: len(smooth_roots)]]

        filtered_residuals = self._apply_filters(residual * precision**0.5, *self._wiener_filters)
        for filtered, gain in zip(filtered_residuals, self._wiener_gains, strict=True):
            steps.append(0.5 * filtered / (1 + gain) * std / (std + 0.5))
            inputs.append(self._compress(filtered / gain))

        local_residuals = self._apply_filters(residual, *self._flux_filters)
        local_levels = self._apply_filters(expected, *self._flux_filters)
        for local_residual, local_level, item in zip(local_residuals, local_levels, self._flux_filters, strict=True):
            gain = self._compute_noise_gain(item)
            level = local_level.clip(min=0) + gain**2
            steps.append(root * ((1 + local_residual / level).clip(0, 100) ** 0.5 - 1))
            inputs.append(self._compress(local_residual / (gain * level**0.5)))
        steps.append(std)

        denoised_residual = (denoised - expected) * is_informative
        ratio = 1 + denoised_residual / (expected - 0.9 * dark + 1e-3)
        denoised_steps = self._apply_filters(0.5 * denoised_residual * precision**0.5, *self._wiener_filters[:2])
        denoised_steps.append(root * (ratio.clip(0, 100) ** 0.5 - 1))
        steps += [self._bound_step(step, std) for step in denoised_steps]

        inputs += [0.5 * xp.log(root + 0.02), 0.25 * xp.log(expected + 0.01), 0.5 * xp.log(std) + 0.7, 2 * std / root]
        inputs += [dark / expected, exposure, self.sensitivity, 1 * is_censored]
        psf_gains = [*self._wiener_gains, self._compute_noise_gain(self._blur[..., :1, :, :])]
        inputs += [0.7 * xp.log(gain) + 0.5 for gain in psf_gains]
        constants = 0.5 * stage - 1, float(stage == 0), float(self._shape[0] > 1)
        inputs += [xp.full_like(psf_gains[0], value) for value in constants]
        return inputs + [self._compress(2 * step / std) for step in denoised_steps[1:]], steps

    def _apply_outputs(self, estimate: Estimate, steps: list[Array], outputs: list[Array]) -> Estimate:
        """Return the next estimate. `outputs` starts with a weight for each of `steps`, then a log factor on `std`."""
        xp = self._xp
        root = estimate.root + sum(weight * step for weight, step in zip(outputs, steps, strict=False))
        root = 0.5 * (root + (root**2 + 0.01 * estimate.std**2 + 1e-6) ** 0.5) + 1e-3  # a smooth max(root, 0)
        std_factor = xp.exp(outputs[len(steps)].clip(-6, 6))
        max_std = self.stop_gradient(estimate._replace(root=root)).root
        std = ((estimate.std * std_factor + 1e-4) ** -2 + max_std**-2) ** -0.5
        return Estimate(root, std)
