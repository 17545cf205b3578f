// The gates are candidate, input, forget and output. The last three may see the cell, by the
// weights that follow the four biases.

#include "recurrence.cu"

#define PEEPHOLE(k) (has_peepholes ? bias[WIDTH + (k) * N + i] : 0)

KERNEL __launch_bounds__(WIDTH, 1) forward(LEVEL_PARAMETERS, Index gating, Index squash,
                                        Index candidate, Index has_peepholes, const T* h0,
                                        const T* c0, FORWARD_PARAMETERS, T* cell) {
  BEGIN_FORWARD
  __shared__ T g[4][N];
  T c = c0 ? c0[own] : 0;
  for (int t = 0; t < length; t++) {
    const Index row = first + t * step;
    g[gate][i] = weights.times(h, x[row * WIDTH + threadIdx.x] + added);
    __syncthreads();
    if (gate == 0) {
      g[0][i] = activate(candidate, g[0][i]);
      g[1][i] = activate(gating, g[1][i] + c * PEEPHOLE(0));
      g[2][i] = activate(gating, g[2][i] + c * PEEPHOLE(1));
      c = g[0][i] * g[1][i] + c * g[2][i];
      g[3][i] = activate(gating, g[3][i] + c * PEEPHOLE(2));
      hidden[row * width + column + i] = h[i] = g[3][i] * activate(squash, c);
      if (cell) cell[row * N + i] = c;
    }
    __syncthreads();
    if (gates) gates[row * WIDTH + threadIdx.x] = g[gate][i];
  }
}

// `before` gets each step's first state. `d_bias` has a row for each sequence.
KERNEL __launch_bounds__(WIDTH, 1) backward(LEVEL_PARAMETERS, Index gating, Index squash,
                                         Index candidate, Index has_peepholes, const T* h0,
                                         const T* c0, const T* bias, const T* w, const T* hidden,
                                         const T* cell, const T* gates, const T* d_hidden,
                                         const T* d_cell, T* before, T* d_x, T* d_h0, T* d_c0,
                                         T* d_bias) {
  FIND_SEQUENCE
  __shared__ __align__(16) T d_gates[4][N], d_h[4][N];  // d_h is the sum of each gate's part
  const Weights weights = row_of(gate, i, w);
  T d_c = 0, total = 0, total_by_cell = 0;
  d_h[gate][i] = 0;
  __syncthreads();
  for (int t = length - 1; t >= 0; t--) {
    const Index row = first + t * step;
    const T c = cell[row * N + i], old_c = t ? cell[(row - step) * N + i] : c0 ? c0[own] : 0;
    if (gate == 0) {
      const T *g = gates + row * WIDTH + i, squashed = activate(squash, c);
      T d = d_h[0][i] + d_h[1][i] + d_h[2][i] + d_h[3][i] + d_hidden[row * N + i];
      d_gates[3][i] = d * squashed * derivative(gating, g[3 * N]);
      d = d_c + d * g[3 * N] * derivative(squash, squashed) + d_gates[3][i] * PEEPHOLE(2);
      if (d_cell) d += d_cell[row * N + i];
      d_gates[0][i] = d * g[N] * derivative(candidate, g[0]);
      d_gates[1][i] = d * g[0] * derivative(gating, g[N]);
      d_gates[2][i] = d * old_c * derivative(gating, g[2 * N]);
      d_c = d * g[2 * N] + d_gates[1][i] * PEEPHOLE(0) + d_gates[2][i] * PEEPHOLE(1);
    }
    if (gate == 1) before[row * N + i] = t ? hidden[(row - step) * N + i] : h0 ? h0[own] : 0;
    __syncthreads();
    total += d_x[row * WIDTH + threadIdx.x] = d_gates[gate][i];
    total_by_cell += d_gates[gate][i] * (gate == 3 ? c : old_c);
    d_h[gate][i] = weights.times(d_gates[gate], 0);
    __syncthreads();
  }
  if (gate == 0) d_h0[own] = d_h[0][i] + d_h[1][i] + d_h[2][i] + d_h[3][i], d_c0[own] = d_c;
  d_bias += blockIdx.x * (Index)(has_peepholes ? 7 * N : WIDTH) + threadIdx.x;
  d_bias[0] = total;
  if (has_peepholes && gate) d_bias[3 * N] = total_by_cell;
}
