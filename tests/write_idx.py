"""Write a few random images as MNIST's four files, for the short form of examples/mnist.py."""

import sys
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    arrays = {"images-idx3": np.random.default_rng(0).integers(0, 256, (20, 28, 28)), "labels-idx1": np.arange(20) % 10}
    for part in ("train", "t10k"):
        for name, array in arrays.items():
            header = np.array([0x800 + array.ndim, *array.shape], ">u4")
            (folder / f"{part}-{name}-ubyte").write_bytes(header.tobytes() + array.astype(np.uint8).tobytes())
