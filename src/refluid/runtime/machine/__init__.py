"""Running a whole loop in one compiled call, with no Python between its steps.

The body's operators are run once, on sheets: stand-ins for arrays that hold a value of every step
and turn arithmetic into instructions for `kernels.machine`. Whatever cannot be said that way
raises `Unsupported`, and the loop then runs step by step.
"""

from refluid.runtime.machine.whole import WholeLoop, may_fit

__all__ = ["WholeLoop", "may_fit"]
