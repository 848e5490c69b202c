"""What the kernels share: a tanh that vectorises, and the test of when they apply."""

import numpy as np
import torch
from torch import Tensor

from latentdyn.compilation import inner_vectorised

FLOAT = np.float32
Array = np.ndarray


def applies(*tensors: Tensor) -> bool:
    return all(tensor.dtype == torch.float32 and tensor.device.type == "cpu" for tensor in tensors)


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


@inner_vectorised
def tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction to eleven terms, within 3e-6 of tanh after clamping."""
    x = FLOAT(7.0) if x > FLOAT(7.0) else x
    x = FLOAT(-7.0) if x < FLOAT(-7.0) else x
    s = x * x
    top = FLOAT(13749310575) + s * (
        FLOAT(1964187225) + s * (FLOAT(64324260) + s * (FLOAT(675675) + s * (FLOAT(2145) + s)))
    )
    low = FLOAT(13749310575) + s * (
        FLOAT(6547290750) + s * (FLOAT(413513100) + s * (FLOAT(7567560) + s * (FLOAT(45045) + s * FLOAT(66))))
    )
    return x * top / low
