"""The CPU back end.

`kernels/` binds operators to the compiled code in the other packages, which takes and gives
float32 arrays and knows nothing of operators.
"""
