// LANES neighbouring threads work on one line of numbers: a warp, or else the whole block.

#define FOR_LANES(j, count) for (Index j = threadIdx.x % LANES; j < (count); j += LANES)

DEVICE Index line_number() { return (blockIdx.x * (Index)blockDim.x + threadIdx.x) / LANES; }
DEVICE T minus_infinity() { return __int_as_float(0xff800000); }

template <bool IS_MAX> DEVICE T combined(T a, T b) { return IS_MAX ? (a < b ? b : a) : a + b; }

// All the lanes call it, and all get the result.
template <bool IS_MAX> DEVICE T over_lanes(T value) {
  for (int gap = 16; gap; gap /= 2)
    value = combined<IS_MAX>(value, __shfl_xor_sync(0xffffffff, value, gap));
  if (LANES == 32) return value;
  __shared__ T of_warps[LANES / 32];
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warps[0];
  for (int warp = 1; warp < LANES / 32; warp++) value = combined<IS_MAX>(value, of_warps[warp]);
  __syncthreads();
  return value;
}

DEVICE T sum_of_lanes(T value) { return over_lanes<false>(value); }
DEVICE T max_of_lanes(T value) { return over_lanes<true>(value); }
