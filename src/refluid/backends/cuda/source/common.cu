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
