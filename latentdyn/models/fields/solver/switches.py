"""The moments at which a switch, such as `t > onset` or `x < level`, changes its result.

Within a step each switch keeps its result. A lane in which one would have changed takes the step again, up to that
moment.
"""

import math

from latentdyn.compilation import inner
from latentdyn.models.fields.interpreter import Operation, applied, run_lanes
from latentdyn.models.fields.solver.layout import Lanes, Program, Workspace, load

OVERSHOOT = 1e-10  # in first steps, by which a lane passes a switch
ARRIVED = -1.0  # in place of a lane's retries, once its step ends just past a switch


@inner
def passes_switch(
    program: Program, clock: float, direction: float, first_step: float, lanes: Lanes, work: Workspace
) -> bool:
    """Whether a lane has stepped well past a switch. Each that has gets a `limit`, by the rule of false position."""
    registers = work.registers
    switches = program.switches
    is_passed = False
    load(registers, work.table[0], clock, direction, lanes.end)
    run_lanes(program.smooth, registers)
    work.tally[0] += 1
    for lane in range(len(lanes.now)):
        now = lanes.now[lane]
        end = lanes.end[lane]
        share = math.inf
        for switch in range(len(switches)):
            before = lanes.guards[switch, lane]
            after = registers[switches[switch, 1], lane]
            kept = registers[switches[switch, 4], lane]
            result = applied(switches[switch, 0], after, after, after)
            if result != kept:
                edge = kept + (1.0 if result > kept else 0.0) if switches[switch, 0] == Operation.FLOOR else 0.0
                crossing = (edge - before) / (after - before)
                share = min(share, crossing if 0 <= crossing <= 1 else 0.5)
        slack = max(lanes.slack[lane], OVERSHOOT * first_step, 1e-15 * (abs(clock) + end))
        if share < 1 and (1 - share) * (end - now) > 3 * slack:
            # As in the Illinois method, a lane that goes on passing the switch draws back further each time.
            share = max(1 - (1 - share) * 2 ** max(lanes.retries[lane] - 2, 0), share / 2)
            lanes.limit[lane] = now + share * (end - now) + slack
            lanes.retries[lane] += 1
            is_passed = True
        elif share <= 1:
            lanes.retries[lane] = ARRIVED
    for lane in range(0 if is_passed else len(lanes.now)):
        if lanes.retries[lane] == ARRIVED:
            lanes.slack[lane] = 0.0
        elif lanes.end[lane] == lanes.limit[lane]:  # It fell short of the switch, and must not do so for ever.
            lanes.slack[lane] = 1.5 * max(lanes.slack[lane], OVERSHOOT * first_step)
        lanes.limit[lane] = math.inf
        lanes.retries[lane] = 0.0
    return is_passed
