// The gates are update, reset and candidate.

#include "recurrence.cu"

KERNEL __launch_bounds__(WIDTH, 1) forward(LEVEL_PARAMETERS, Index gating, Index candidate,
                                        Index origin_mode, const T* h0, FORWARD_PARAMETERS,
                                        T* all_reset_h) {
  BEGIN_FORWARD
  __shared__ __align__(16) T reset_h[N], update[N];
  for (int t = 0; t < length; t++) {
    const Index row = first + t * step;
    T value = x[row * WIDTH + threadIdx.x] + added;
    #pragma unroll 1
    for (int phase = 0; phase < 2; phase++) {  // the two gates, and then the candidate
      if (phase == (gate == 2)) {
        value = activate(phase ? candidate : gating, weights.times(phase ? reset_h : h, value));
        if (gate == 0) update[i] = origin_mode ? 1 - value : value;
        if (gate == 1) reset_h[i] = value * h[i];
        if (gate == 2) hidden[row * width + column + i] = h[i] += update[i] * (value - h[i]);
      }
      __syncthreads();
    }
    if (gates) gates[row * WIDTH + threadIdx.x] = value;
    if (gate == 1 && all_reset_h) all_reset_h[row * N + i] = reset_h[i];
  }
}

// For the weight's gradient, `before` gets each step's first state, and then that after its reset.
KERNEL __launch_bounds__(WIDTH, 1) backward(LEVEL_PARAMETERS, Index gating, Index candidate,
                                         Index origin_mode, const T* h0, const T* w,
                                         const T* hidden, const T* gates, const T* d_hidden,
                                         T* before, T* d_x, T* d_h0, T* d_bias) {
  FIND_SEQUENCE
  __shared__ __align__(16) T d_gates[3][N], d_h[3][N];  // d_h is the sum of each gate's part
  const Weights weights = row_of(gate, i, w);
  T total = 0;
  d_h[gate][i] = 0;
  __syncthreads();
  for (int t = length - 1; t >= 0; t--) {
    const Index row = first + t * step;
    const T *g = gates + row * WIDTH + i, h = t ? hidden[(row - step) * N + i] : h0 ? h0[own] : 0;
    T carried = 0;
    if (gate == 0) {
      const T d = d_h[0][i] + d_h[1][i] + d_h[2][i] + d_hidden[row * N + i];
      const T taken = origin_mode ? 1 - g[0] : g[0], change = g[2 * N] - h;
      d_gates[0][i] = d * (origin_mode ? -change : change) * derivative(gating, g[0]);
      d_gates[2][i] = d * taken * derivative(candidate, g[2 * N]);
      carried = d * (1 - taken);
    }
    if (gate < 2) before[(row * 2 + gate) * N + i] = gate ? g[N] * h : h;
    __syncthreads();
    #pragma unroll 1
    for (int phase = 0; phase < 2; phase++) {  // the reset gate's gradient needs the candidate's
      if (phase == (gate == 1)) {
        const T d = weights.times(d_gates[gate], carried);
        d_h[gate][i] = gate == 2 ? d * g[N] : d;
        if (gate == 2) d_gates[1][i] = d * h * derivative(gating, g[N]);
        total += d_x[row * WIDTH + threadIdx.x] = d_gates[gate][i];
      }
      __syncthreads();
    }
  }
  if (gate == 0) d_h0[own] = d_h[0][i] + d_h[1][i] + d_h[2][i];
  d_bias[blockIdx.x * (Index)WIDTH + threadIdx.x] = total;
}
