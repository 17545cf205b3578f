// Runs a grid, one block at a time. Each thread of a block is a coroutine, so barriers are real.
// A warp runs as far as it can before the next one starts, and every other block takes its threads
// in reverse. A result that needs a missing barrier is therefore wrong in one order or the other.

#undef _FORTIFY_SOURCE  // which refuses a jump to another stack
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

struct Triple { unsigned x, y, z; };
enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED };
enum { WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 1 << 16 };

extern "C" {
Triple threadIdx, blockIdx, blockDim, gridDim;
double exchanged[MOST_THREADS];
}

static struct Thread { jmp_buf resume; State state; } threads[MOST_THREADS];
static jmp_buf scheduler;
static unsigned started, blocks_run;
static void (*kernel)(void**);
static void** arguments;

extern "C" __attribute__((noinline)) void wait_at(State state) {
  threads[threadIdx.x].state = state;
  if (!_setjmp(threads[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

static void serve() {
  for (;;) {
    wait_at(FINISHED);
    kernel(arguments);
  }
}

static __attribute__((noinline)) void start(unsigned index) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = malloc(STACK_BYTES);
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, serve, 0);
  threadIdx.x = index;
  if (!_setjmp(scheduler)) setcontext(&context);
}

static __attribute__((noinline)) void resume(unsigned index) {
  threadIdx.x = index;
  if (!_setjmp(scheduler)) _longjmp(threads[index].resume, 1);
}

static unsigned count(unsigned first, unsigned size, State state) {
  unsigned found = 0;
  for (unsigned i = first; i < first + size; i++) found += threads[i].state == state;
  return found;
}

static bool run_block(bool reverse) {
  const unsigned size = blockDim.x, warps = (size + WARP - 1) / WARP;
  do {
    for (unsigned w = 0; w < warps; w++) {
      const unsigned first = (reverse ? warps - 1 - w : w) * WARP;
      const unsigned lanes = size - first < WARP ? size - first : WARP;
      do {
        for (unsigned i = 0; i < lanes; i++) resume(first + (reverse ? lanes - 1 - i : i));
      } while (count(first, lanes, AT_WARP_BARRIER) == WARP);
    }
  } while (count(0, size, AT_BLOCK_BARRIER) == size);
  return count(0, size, FINISHED) == size;
}

// False if only some of the threads reached a barrier.
extern "C" bool run_grid(void (*function)(void**), void** given, unsigned x, unsigned y,
                         unsigned size) {
  while (started < size) start(started++);
  kernel = function, arguments = given, gridDim = {x, y, 1}, blockDim = {size, 1, 1};
  for (blockIdx.y = 0; blockIdx.y < y; blockIdx.y++)
    for (blockIdx.x = 0; blockIdx.x < x; blockIdx.x++)
      if (!run_block(blocks_run++ % 2)) return started = 0;
  return true;
}
