"""Plain torch modules, to recombine in your own models and training loops."""

from latentdyn.nn.decoders import MLPDecoder
from latentdyn.nn.dynamics import LinearCoreDynamics
from latentdyn.nn.encoders import LinearFlow, NeuralFlow, ODERNNEncoder, RNNEncoder, with_mask
from latentdyn.nn.events import PoissonProcess
from latentdyn.nn.flows import ContinuousFlow, PlanarFlow
from latentdyn.nn.likelihoods import Likelihood
from latentdyn.nn.odeblock import ConvField, DenseField, ODEBlock
from latentdyn.nn.traces import AutogradTrace, HutchinsonTrace, MLPField, PlanarField
from latentdyn.nn.variational import VariationalODE

__all__ = [
    "AutogradTrace",
    "ContinuousFlow",
    "ConvField",
    "DenseField",
    "HutchinsonTrace",
    "Likelihood",
    "LinearCoreDynamics",
    "LinearFlow",
    "MLPDecoder",
    "MLPField",
    "NeuralFlow",
    "ODEBlock",
    "ODERNNEncoder",
    "PlanarField",
    "PlanarFlow",
    "PoissonProcess",
    "RNNEncoder",
    "VariationalODE",
    "with_mask",
]
