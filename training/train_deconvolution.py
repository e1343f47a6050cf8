"""Train the network of the `Learned` prior on simulated images: `python training/train_deconvolution.py`.

It needs the `train` extra, and about three hours of one core. Run it again after any change to `Adaptive` or to
deconvolution/learned/estimator.py.
"""

import argparse
import functools
import itertools
import time
from pathlib import Path

import numpy as np
import torch
from deconvolution_network import TorchLayers, apply_unet, save_model
from deconvolution_scenes import make_scene, simulate_measurement
from torch.nn import functional

from napari_retrodiction.deconvolution.learned import estimator

MODEL_PATH = Path(estimator.__file__).with_name("estimator_v1.onnx")
#: Batches cycle through these shapes. A volume has the pixels of four planes.
SHAPES = [(1, 64, 64)] * 6 + [(16, 32, 32)]
#: Denoising is slow, so each example is used about this many times.
REUSE_COUNT = 3
POOL_SIZE = 600
STAGE_WEIGHTS = (0.08, 0.12, 0.2, 0.6)
#: The brightest 2% of a scene have this extra weight in the loss of the predicted error, so that they are covered too.
BRIGHT_WEIGHT = 3.0
#: The bound on the norm of one example's gradient with respect to the outputs of a stage.
MAX_GRADIENT_NORM = 0.8
#: Errors below this fraction of the shot noise's variance earn little further reward.
ERROR_FLOOR = 0.02
LEARNING_RATE = 0.005


def make_example(rng, shape):
    """Return a `Measurement`, the true x, and the weight of the predicted error's loss."""
    measurement, truth = simulate_measurement(rng, make_scene(rng, shape))
    is_bright = truth > np.quantile(truth.ravel()[::7], 0.98)
    return measurement, truth, np.float32(1 + BRIGHT_WEIGHT * is_bright)


def generate_batches(plane_count, rng):
    """Yield batches of results of `make_example`, each with the pixels of `plane_count` planes."""
    pools = {shape: [] for shape in SHAPES}
    for shape in itertools.cycle(SHAPES):
        pool = pools[shape]
        examples = []
        for _ in range(max(plane_count * np.prod(SHAPES[0]) // np.prod(shape), 1)):
            if len(pool) < POOL_SIZE // 10 or rng.random() < 1 / REUSE_COUNT:
                pool.append(make_example(rng, shape))
                del pool[:-POOL_SIZE]
            examples.append(pool[rng.integers(len(pool))])
        yield torch.utils.data.default_collate(examples)


class TrainedEstimator(estimator.Estimator):
    def stop_gradient(self, estimate):
        return estimator.Estimate(*(item.detach() for item in estimate))


def clip_example_gradients(gradient):
    """Bound each example's gradient. That of a few bright points is so noisy that it would dominate its batch."""
    norms = len(gradient) * torch.linalg.vector_norm(gradient, dim=(1, 2, 3, 4), keepdim=True)
    return gradient / (norms / MAX_GRADIENT_NORM).clip(min=1)


def run_network(layers, inputs):
    """Apply the U-Net to each slice. `inputs` and the result are lists of (batch, Z, Y, X)."""
    x = torch.stack([item.float() for item in torch.broadcast_tensors(*inputs)], 2).flatten(0, 1)
    x = apply_unet(layers, x.contiguous(memory_format=torch.channels_last))
    x = x.contiguous().unflatten(0, inputs[0].shape[:2])
    if x.requires_grad:
        x.register_hook(clip_example_gradients)
    return list(x.unbind(2))


def compute_weighted_mean(values, weight):
    return (values * weight).sum((1, 2, 3)) / (weight.sum((1, 2, 3)) + 1e-6)


def compute_misfit(z, weight, threshold):
    """Return each example's mean of z²/2, which is continued linearly beyond `threshold`.

    A mean above 4 is compressed logarithmically, so that one example does not dominate its batch.
    """
    misfit = compute_weighted_mean(functional.huber_loss(z, 0 * z.detach(), reduction="none", delta=threshold), weight)
    return misfit.clip(max=4) + 4 * torch.log(misfit.clip(min=4) / 4)


def compute_std_loss(error, std, weight):
    """Return the negative log likelihood of `std`, for a Gaussian with exponential tails."""
    return compute_weighted_mean(std.log(), weight) + compute_misfit(error / std, weight, 3.0)


def compute_losses(layers, measurement, truth, bright_weight):
    """Return the losses as (stage, kind, example): three of the mean, and the log likelihood of its error.

    The weights of the first three do not depend on a pixel's true value, so the posterior mean minimises them.
    """
    model = TrainedEstimator(measurement, torch, torch.fft)
    weight = torch.maximum((measurement.exposure > 0).float(), model.sensitivity.clip(0.02, 0.4))
    frame_weight = weight * (weight > 0.3)
    level = compute_weighted_mean(truth, frame_weight) + 1e-3
    true_root = truth.sqrt()
    losses = []
    for root, std in model.run_stages(functools.partial(run_network, layers)):
        mean = root**2
        error = mean - truth
        deviance = 2 * (torch.xlogy(truth, truth / mean) + error)
        error_std = (2 * root * (std + 0.005)).detach()
        centre = (mean - std**2).detach().clip(min=0).sqrt()
        stage_losses = (
            torch.log(compute_weighted_mean(error**2, frame_weight) / level + ERROR_FLOOR),
            0.4 * torch.log(compute_weighted_mean(deviance, frame_weight).clip(min=0) + ERROR_FLOOR),
            0.3 * compute_misfit(error / error_std, weight, 5.0),
            0.6 * compute_std_loss(true_root - centre, std, weight * bright_weight),
        )
        losses.append(torch.stack(stage_losses))
    return torch.stack(losses)


def accumulate_gradients(layers, batch):
    """Add the gradient of `batch` to that of the parameters. Return the mean losses, as (stage, kind)."""
    losses = compute_losses(layers, *batch).mean(2)
    sum(weight * stage.sum() for weight, stage in zip(STAGE_WEIGHTS, losses, strict=True)).backward()
    return losses.detach()


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised by Newton–Schulz iterations. `torch.optim.Muon` takes only matrices."""

    def __init__(self, kernels, learning_rate):
        super().__init__(kernels, {"lr": learning_rate})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for kernel in group["params"]:
            if not self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
            update = kernel.grad.lerp(self.state[kernel]["momentum"].lerp_(kernel.grad, 0.06), 0.94).flatten(1)
            update = functional.normalize(update, dim=(0, 1))
            for _ in range(5):
                gram = update @ update.T
                update = torch.addmm(
                    update, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), update, beta=3.4445
                )
            kernel.mul_(1 - 0.03 * group["lr"]).sub_(update.view_as(kernel), alpha=group["lr"])


def train_network(options):
    """Train with a learning rate that decays linearly to zero at `options.steps` or `options.timeout`."""
    start_time = time.monotonic()
    torch.manual_seed(options.seed)
    torch.set_flush_denormal(True)
    batches = generate_batches(options.batch_size, np.random.default_rng(options.seed))
    layers = TorchLayers()
    accumulate_gradients(layers, next(batches))  # creates the parameters
    if options.resume:
        with torch.no_grad():
            for name, saved in torch.load(options.resume).items():
                for parameter, values in zip(layers.parameters[name], saved, strict=True):
                    parameter.copy_(values)
    kernels, biases = zip(*layers.parameters.values(), strict=True)
    optimizers = (
        Muon(kernels[:-1], LEARNING_RATE),
        torch.optim.Adam([kernels[-1], *biases], LEARNING_RATE / 8, (0.9, 0.99)),
    )

    def save_parameters():
        save_model(layers.parameters, options.output)
        if options.checkpoint:
            torch.save(layers.parameters, options.checkpoint)

    history = []
    for step in itertools.count():
        elapsed = time.monotonic() - start_time
        fraction = max(step / options.steps, elapsed / options.timeout)
        if fraction >= 1:
            break
        for optimizer in optimizers:
            optimizer.zero_grad(set_to_none=False)
        history.append(accumulate_gradients(layers, next(batches)))
        torch.nn.utils.clip_grad_norm_(kernels + biases, 4.0)
        for parameter in kernels + biases:
            parameter.grad.nan_to_num_(0, 0, 0)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * min((step + 1) / 50, 1, (1 - fraction) / 0.8)
            optimizer.step()
        if step % options.log_interval == 0:
            losses = torch.stack(history).nanmean(0).numpy().round(3)
            print(f"Step {step}, {elapsed:.0f} s. By stage: {losses[:, 0]}. By kind: {losses[-1]}.", flush=True)
            history.clear()
            save_parameters()
    print(f"Finished after {step} steps.")
    save_parameters()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=25000)
    parser.add_argument("--timeout", type=float, default=np.inf, help="shorten the schedule to this many seconds")
    parser.add_argument("--batch-size", type=int, default=4, help="the number of planes in a batch")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log-interval", type=int, default=500)
    parser.add_argument("--output", type=Path, default=MODEL_PATH)
    parser.add_argument("--checkpoint", type=Path, help="also save the parameters here, for --resume")
    parser.add_argument("--resume", type=Path, help="start from the parameters of this checkpoint")
    train_network(parser.parse_args())
