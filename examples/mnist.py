"""The paper's MNIST comparison: an MLP, a ResNet, RK-Net and ODE-Net, trained by one recipe.

    python examples/mnist.py FOLDER [--download] [--models odenet] [--epochs N] [--device cuda]

FOLDER holds the four IDX files. Run the same command again to resume. Each model is scored on the
test set once, after its last step. To give all four the same training, the rivals replace the classifier's
private network; in your own code, build such networks from `nn.ODEBlock`.
"""

import argparse
import gzip
import hashlib
import json
import time
import urllib.request
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from torch import nn

import latentdyn as ld
from latentdyn.nn.odeblock import group_norm, image_network
from latentdyn.solve import Solver

MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
MD5_UNCOMPRESSED = {
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
}


def download(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, checksum in MD5_UNCOMPRESSED.items():
        if not list(folder.glob(f"{name}*")):
            with urllib.request.urlopen(f"{MIRROR}{name}.gz", timeout=60) as reply:
                packed = reply.read()
            if hashlib.md5(gzip.decompress(packed)).hexdigest() != checksum:
                raise SystemExit(f"{name}: the download has the wrong checksum")
            (folder / f"{name}.gz").write_bytes(packed)


def read_idx(folder, name):
    path = next(folder.glob(f"{name}*"), None)
    if path is None:
        raise SystemExit(f"{folder} has no {name}; add --download")
    raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return np.frombuffer(raw, np.uint8, offset=4 + 4 * raw[3]).reshape(np.frombuffer(raw, ">u4", raw[3], 4))


class Residual(nn.Sequential):
    def __init__(self, width):
        layers = ([group_norm(width), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1, bias=False)] for _ in range(2))
        super().__init__(*(layer for part in layers for layer in part))

    def forward(self, state):
        return state + super().forward(state)


class MLP(ld.ODENetClassifier):
    def _build(self):
        return nn.Sequential(nn.Flatten(), nn.Linear(784, 300), nn.ReLU(), nn.Linear(300, 10))


class ResNet(ld.ODENetClassifier):
    def _build(self):
        return image_network(1, 64, nn.Sequential(*(Residual(64) for _ in range(6))), 10)


class CountingODENet(ld.ODENetClassifier):
    """Appends each training step's forward and backward evaluations to a file beside the checkpoint."""

    def _build(self):
        def record(block, _):
            counts = block.evaluations
            if block.training and counts.backward:
                with open(Path(self.checkpoint).with_suffix(".csv"), "a") as file:
                    print(counts.forward, counts.backward, sep=",", file=file)
                counts.forward = counts.backward = 0

        network = super()._build()
        network[1].register_forward_pre_hook(record)
        return network


def adjoint(tolerance):
    return Solver(rtol=tolerance, atol=tolerance, adjoint=True)


MODELS = {
    "mlp": (MLP, None),
    "resnet": (ResNet, None),
    "rknet": (ld.ODENetClassifier, Solver("rk4", step=0.5)),
    "odenet": (CountingODENet, adjoint(1e-3)),
}


def solver_figure(model, images, counts, path):
    tolerances = 10.0 ** np.arange(-5, 1)
    errors = []
    seconds = []
    exact = np.log(model.set_params(solver=adjoint(1e-6)).predict_proba(images))
    for tolerance in tolerances:
        start = time.perf_counter()
        logits = np.log(model.set_params(solver=adjoint(tolerance)).predict_proba(images))
        seconds.append(time.perf_counter() - start)
        errors.append(np.abs(logits - exact).mean())
    figure, axes = plt.subplots(1, 4, figsize=(13, 3), layout="constrained")
    axes[0].loglog(tolerances, errors, "o-")
    axes[0].set(xlabel="tolerance", ylabel="mean error of log probabilities")
    axes[1].semilogx(tolerances, np.array(seconds) / seconds[0], "o-")
    axes[1].set(xlabel="tolerance", ylabel="relative time", ylim=(0, None))
    pairs, steps = np.unique(counts, axis=0, return_counts=True)
    axes[2].scatter(*pairs.T, s=10 + 200 * steps / steps.max())
    axes[2].axline((pairs.min(), pairs.min()), slope=1, color="grey", linestyle=":")
    axes[2].set(xlabel="forward evaluations", ylabel="backward evaluations")
    width = max(1, len(counts) // 50)
    for column, label in zip(counts.T, ("forward", "backward")):
        axes[3].plot(np.convolve(column, np.ones(width) / width, "valid"), label=label)
    axes[3].set(xlabel="training step", ylabel="evaluations")
    axes[3].legend()
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--download", action="store_true")
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--epochs", type=float, help="default: 5 for odenet, 12 for the rest")
    parser.add_argument("--digits", type=int, default=60_000, help="use only the first training digits")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=Path("out/mnist"))
    args = parser.parse_args()
    if args.download:
        download(args.folder)
    images, labels, test_images, test_labels = (read_idx(args.folder, name) for name in MD5_UNCOMPRESSED)
    images = images[: args.digits, None]
    labels = labels[: args.digits]
    test_images = test_images[:, None]
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.models.split(","):
        kind, solver = MODELS[name]
        checkpoint = args.out / f"{name}.checkpoint"
        start = time.perf_counter()
        steps = round((args.epochs or (5 if name == "odenet" else 12)) * len(images) / 64)
        model = kind(solver=solver, steps=steps, device=args.device, checkpoint=checkpoint).fit(images, labels)
        result = {
            "model": name,
            "seconds": round(time.perf_counter() - start),
            "parameters": sum(weight.numel() for weight in model.module_.parameters()),
            "error_percent": round(100 * (1 - model.score(test_images, test_labels)), 2),
        }
        print(json.dumps(result), flush=True)
        if name == "odenet":
            counts = np.loadtxt(checkpoint.with_suffix(".csv"), delimiter=",", ndmin=2)
            solver_figure(model, images[:512], counts, args.out / "odenet.png")


if __name__ == "__main__":
    main()
