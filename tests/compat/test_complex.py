import numpy as np
import pytest

from refluid import fluid
from refluid.compat import complex as cpx

X, Y = np.random.default_rng(0).normal(size=(2, 3, 3, 2)) @ [1, 1j]
BINARY = {
    cpx.elementwise_add: np.add,
    cpx.elementwise_sub: np.subtract,
    cpx.elementwise_mul: np.multiply,
    cpx.elementwise_div: np.divide,
    cpx.kron: np.kron,
    cpx.matmul: np.matmul,
}


@pytest.mark.parametrize("function", BINARY)
@pytest.mark.parametrize("operands", [(X, Y), (X.real, Y), (X, Y.real)])
def test_two_operands(function, operands):
    with fluid.dygraph.guard():
        result = function(*map(fluid.dygraph.to_variable, operands)).numpy()
    np.testing.assert_allclose(result, BINARY[function](*operands))


def test_one_operand():
    with fluid.dygraph.guard():
        x = fluid.dygraph.to_variable(X)
        np.testing.assert_allclose(cpx.trace(x, 1).numpy(), np.trace(X, 1))
        np.testing.assert_allclose(cpx.sum(x, 0).numpy(), X.sum(0))
        assert np.array_equal(cpx.transpose(x, [1, 0]).numpy(), X.T)
        assert cpx.reshape(x, [9], inplace=True) is x and np.array_equal(x.numpy(), X.ravel())
        with pytest.raises(ValueError, match="ComplexVariable"):
            cpx.sum(x.real)
