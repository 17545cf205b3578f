// The start of every module. `launch.py` puts the lines that define T, float or double, and the
// module's constants before it. Arrays are contiguous, and an optional one may be a null pointer.

typedef long long Index;

#define KERNEL extern "C" __global__ void
#define DEVICE __device__ __forceinline__

// Shares `count` items among all the threads of the grid.
#define FOR_EACH(i, count) \
  for (Index i = blockIdx.x * (Index)blockDim.x + threadIdx.x; i < (count); \
       i += (Index)gridDim.x * blockDim.x)

constexpr int THREADS = 256;  // of a block, unless a kernel says otherwise

// Whether a number is from 0 to below a limit. If not, the first such is recorded: see `faults.py`.
#define CHECK_PARAMETERS Index* fault, Index message
#define IS_WITHIN(value, limit) is_within(fault, message, value, limit)

DEVICE bool is_within(CHECK_PARAMETERS, Index value, Index limit) {
  if (0 <= value && value < limit) return true;
  typedef unsigned long long Bits;
  if (fault && !atomicCAS((Bits*)fault, Bits(0), Bits(message))) fault[1] = value, fault[2] = limit;
  return false;
}
