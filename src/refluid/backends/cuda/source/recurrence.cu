// A whole recurrence in one launch: a block is one sequence, and a thread one gate of one of the N
// units. A GRU has 3 GATES, and an LSTM 4. Without `offsets`, each row is a sequence of one step.

#include "activations.cu"

constexpr int WIDTH = GATES * N, UNROLL = RESIDENT ? N : 16;

#define LEVEL_PARAMETERS const Index* offsets, Index reverse
#define FIND_SEQUENCE \
  const int gate = threadIdx.x / N, i = threadIdx.x % N, step = reverse ? -1 : 1; \
  const int start = offsets ? offsets[blockIdx.x] : blockIdx.x; \
  const int length = offsets ? offsets[blockIdx.x + 1] - start : 1; \
  const int first = reverse ? start + length - 1 : start; \
  const Index own = blockIdx.x * (Index)N + i;

// The N weights that a thread multiplies by at every step. If RESIDENT, they stay in registers.
struct Weights {
  T kept[RESIDENT ? N : 1];
  const T* at;
  int gap;

  DEVICE Weights(const T* first, int stride) : at(first), gap(stride) {
    #pragma unroll
    for (int k = 0; k < (RESIDENT ? N : 0); k++) kept[k] = at[k * gap];
  }

  DEVICE T times(const T* vector, T even) const {
    T odd = 0;
    #pragma unroll UNROLL
    for (int k = 0; k < N; k++) {
      const T term = vector[k] * (RESIDENT ? kept[k] : at[k * gap]);
      if (k % 2) odd += term;
      else even += term;
    }
    return even + odd;
  }
};

// A GRU's weight holds one matrix for the first two gates, and then one for the third.
DEVICE int row_length(int gate) { return GATES == 4 ? WIDTH : gate < 2 ? 2 * N : N; }
DEVICE const T* matrix_of(int gate, const T* w) {
  return w + (GATES == 3 && gate == 2 ? 2 * N * N : gate * N);
}

// Going back, a thread takes a row. Unless RESIDENT, `w` is what `transpose` made, so that
// neighbouring threads read neighbouring numbers.
DEVICE Weights row_of(int gate, int i, const T* w) {
  return RESIDENT ? Weights(matrix_of(gate, w) + i * row_length(gate), 1) : Weights(w + threadIdx.x, WIDTH);
}

KERNEL transpose(Index count, const T* w, T* out) {
  FOR_EACH(at, count) {
    const int gate = at % WIDTH / N;
    out[at] = matrix_of(gate, w)[at % N * row_length(gate) + at / WIDTH];
  }
}

// The states go to the columns from `column` on of `hidden`, whose rows are `width` long.
#define FORWARD_PARAMETERS const T* x, const T* shift, const T* bias, const T* w, Index width, \
                           Index column, T* hidden, T* gates
#define BEGIN_FORWARD \
  FIND_SEQUENCE \
  __shared__ __align__(16) T h[N]; \
  const Weights weights(matrix_of(gate, w) + i, row_length(gate)); \
  const T added = (shift ? shift[threadIdx.x] : 0) + (bias ? bias[threadIdx.x] : 0); \
  if (gate == 0) h[i] = h0 ? h0[own] : 0; \
  __syncthreads();
