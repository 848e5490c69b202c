"""What the kernels share: a tanh that vectorises, and the test of when they apply."""

import numpy as np
import torch
from torch import Tensor

from latentdyn.compilation import inner_vectorised

F = np.float32
Array = np.ndarray


def applies(*tensors: Tensor) -> bool:
    return all(tensor.dtype == torch.float32 and tensor.device.type == "cpu" for tensor in tensors)


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


@inner_vectorised
def tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction to eleven terms, within 3e-6 of tanh after clamping."""
    x = F(7.0) if x > F(7.0) else x
    x = F(-7.0) if x < F(-7.0) else x
    s = x * x
    top = F(13749310575) + s * (F(1964187225) + s * (F(64324260) + s * (F(675675) + s * (F(2145) + s))))
    low = F(13749310575) + s * (F(6547290750) + s * (F(413513100) + s * (F(7567560) + s * (F(45045) + s * F(66)))))
    return x * top / low
