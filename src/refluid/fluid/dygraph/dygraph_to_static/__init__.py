"""Turning imperative code into a static program, branches and loops included.

`rewriting` turns each `if`, `while` and `for` of a function's source into a call of `flow`, which
does what Python would if the condition is a Python value, and builds a sub-block if it is a tensor.
"""

from refluid.fluid.dygraph.dygraph_to_static.program_translator import ProgramTranslator
