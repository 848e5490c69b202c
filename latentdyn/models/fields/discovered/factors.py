"""The functions of one variable that a term of a law may have: what each computes, and how it is spelled.

A law works on scaled variables. In the user's units, a variable is `centre + scale *` the law's.
"""

import math
from typing import NamedTuple

from latentdyn.models.fields.interpreter import Operation
from latentdyn.models.fields.tape import Node

PLAIN, SINE, COSINE, LOG, ROOT, SATURATION, HILL, EXPONENTIAL, ABSOLUTE, SIGN = range(1, 11)  # as files number them
PARAMETRIC = (SATURATION, HILL, EXPONENTIAL)
SLIP = 0.03  # the scaled rate within which dry friction changes its sign; a sharper change would make the field stiff
TINY = 1e-6  # logs and roots are not taken of less
LARGEST_EXPONENT = 30.0  # keeps an exponential term finite


class Factor(NamedTuple):
    """A function of one `variable`: a moving state or, after those, an input. Its parameter begins at `start`."""

    kind: int
    variable: int
    start: float = 0.0

    def node(self, x: Node, parameter: Node, centre: float, scale: float) -> Node:
        """The factor of the scaled variable `x`. The parameter of a saturation is the log of its half-way point."""
        if self.kind == PLAIN:
            return x
        half = Node(Operation.EXP, parameter)
        return {
            SINE: lambda: Node(Operation.SIN, x * scale + centre),
            COSINE: lambda: Node(Operation.COS, x * scale + centre),
            LOG: lambda: Node(Operation.LOG, x.clipped(TINY) * scale),
            ROOT: lambda: Node(Operation.SQRT, x.clipped(TINY)),
            SATURATION: lambda: x / (half + abs(x)),
            HILL: lambda: x**2 / (half**2 + x**2),
            EXPONENTIAL: lambda: Node(Operation.EXP, (parameter * x).clipped(high=LARGEST_EXPONENT)),
            ABSOLUTE: lambda: abs(x),
            SIGN: lambda: Node(Operation.TANH, x / SLIP),
        }[self.kind]()

    def spelled(self, name: str, parameter: str, centre: float, scale: float) -> tuple[str, float]:
        """The factor of the variable of this `name` in the user's units, and the multiple of the `node` that it is."""
        x = f"({name} {'-' if centre > 0 else '+'} {abs(centre):.12g})" if centre else name
        return {
            PLAIN: (x, scale),
            SINE: (f"sin({name})", 1.0),
            COSINE: (f"cos({name})", 1.0),
            LOG: (f"log({x})", 1.0),
            ROOT: (f"sqrt({x})", math.sqrt(scale)),
            SATURATION: (f"{x}/({parameter} + {x})", 1.0),
            HILL: (f"{x}**2/({parameter}**2 + {x}**2)", 1.0),
            EXPONENTIAL: (f"exp({parameter}*{x})", 1.0),
            ABSOLUTE: (f"abs({x})", scale),
            SIGN: (f"tanh({x}/{SLIP * scale:.5g})", 1.0),
        }[self.kind]
