enum { IDENTITY, SIGMOID, TANH, RELU, CLAMPED_SIGMOID };

DEVICE T activate(Index how, T x) {
  if (how == CLAMPED_SIGMOID) x = x < -40 ? T(-40) : x > 13 ? T(13) : x;
  if (how == SIGMOID || how == CLAMPED_SIGMOID) return 1 / (1 + exp(-x));
  if (how == TANH) return tanh(x);
  return how == RELU && x < 0 ? 0 : x;
}

// The derivative, from the activation's result.
DEVICE T derivative(Index how, T y) {
  if (how == SIGMOID || how == CLAMPED_SIGMOID) return y * (1 - y);
  if (how == TANH) return 1 - y * y;
  return how == RELU ? T(y > 0) : T(1);
}
