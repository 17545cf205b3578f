"""The instructions of `machine`. Each writes the matrix `out` from the matrices `a` and `b`."""

# Element by element. An operand may be one column, or one row, that stands for all.
ADD, SUBTRACT, MULTIPLY, DIVIDE, MAXIMUM, MINIMUM, GREATER = range(7)
COPY, EXP, SQRT = range(7, 10)
SIGMOID, TANH, RELU = range(10, 13)
SIGMOID_SLOPE, TANH_SLOPE, RELU_SLOPE = range(13, 16)  # a, times the slope where it gave b

PAD = 16  # a's rows, and then zeros
PRODUCT = 17  # a @ b, of which b is packed
DOTS = 18  # each row of a with that of b
LARGEST = 19  # in each row of a

# Here b holds the offsets of sequences.
SUMS, SPREAD, SOFTMAX = range(20, 23)
