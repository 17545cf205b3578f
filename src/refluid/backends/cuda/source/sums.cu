// Sums that give the same digits on every run, and take one launch. `sums.py` lays the grid out.

// Whether all the other blocks that share this ticket have finished. It leaves the ticket at zero.
DEVICE bool is_last_block(unsigned* ticket, unsigned blocks) {
  __shared__ bool is_last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) is_last = atomicInc(ticket, blocks - 1) == blocks - 1;
  __syncthreads();
  return is_last;
}

// A block has `wide` results, and `THREADS / wide` threads for each. With `across`, neighbouring
// threads take neighbouring results, and otherwise neighbouring terms. The grid's rows share the
// terms out further, and the last block of a column to finish adds up their `partials`.
#define SUM_PARAMETERS Index results, Index terms, Index wide, Index across, T* partials, \
                       unsigned* tickets
#define SUM_ARGUMENTS results, terms, wide, across, partials, tickets
#define FOR_TERMS(i, sums) for (unsigned i = sums.first; i < sums.end; i += sums.step)

template <int COUNT> struct Sums {
  T of[COUNT];
  unsigned result, first, end, step, deep, lane, gap, all;
  T* shares;
  unsigned* ticket;

  DEVICE Sums(SUM_PARAMETERS) {
    const unsigned width = wide;
    deep = THREADS / width, gap = across ? width : 1, all = results;
    lane = across ? threadIdx.x / width : threadIdx.x % deep;
    result = blockIdx.x * width + (across ? threadIdx.x % width : threadIdx.x / deep);
    first = blockIdx.y * deep + lane, step = gridDim.y * deep, end = result < all ? terms : 0;
    shares = partials, ticket = tickets + blockIdx.x;
    for (int s = 0; s < COUNT; s++) of[s] = 0;
  }

  DEVICE void add_lanes() {
    __shared__ T shared[THREADS];
    #pragma unroll
    for (int s = 0; s < COUNT; s++) {
      for (unsigned half = deep / 2; half; half /= 2) {
        shared[threadIdx.x] = of[s];
        __syncthreads();
        if (lane < half) of[s] += shared[threadIdx.x + half * gap];
        __syncthreads();
      }
    }
  }

  // All threads call it. It is true in the one that then has a result's totals.
  DEVICE bool finish() {
    add_lanes();
    if (gridDim.y > 1) {
      volatile T* mine = shares + (Index)result * COUNT * gridDim.y;
      for (int s = 0; s < COUNT; s++)
        if (lane == 0 && result < all) mine[s * gridDim.y + blockIdx.y] = of[s];
      if (!is_last_block(ticket, gridDim.y)) return false;
      for (int s = 0; s < COUNT; s++) {
        of[s] = 0;
        for (unsigned y = lane; y < gridDim.y && result < all; y += deep)
          of[s] += mine[s * gridDim.y + y];
      }
      add_lanes();
    }
    return lane == 0 && result < all;
  }
};
