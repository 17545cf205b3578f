// One step for several parameters. A block takes CHUNK numbers of one. After a fault, none changes.

#include "sums.cu"

struct Entry {
  Index first_block, count;
  T *param, *grad, *rate, *first, *second, *power1, *power2;  // as far as the optimizer has them
};
struct Table { Entry of[ENTRIES]; };

#define FIND_ENTRY \
  int index = 0; \
  while (index + 1 < entries && table.of[index + 1].first_block <= blockIdx.x) index++; \
  const Entry e = table.of[index]; \
  const Index start = (blockIdx.x - e.first_block) * CHUNK;
#define FOR_CHUNK(i) for (Index i = start + threadIdx.x; i < start + CHUNK && i < e.count; i += THREADS)

KERNEL sgd(Table table, Index entries, const Index* fault) {
  FIND_ENTRY
  const T rate = *e.rate;
  if (!*fault) FOR_CHUNK(i) e.param[i] -= rate * e.grad[i];
}

KERNEL momentum(Table table, Index entries, const Index* fault, T mu, Index nesterov) {
  FIND_ENTRY
  const T rate = *e.rate;
  if (!*fault) FOR_CHUNK(i) {
    const T velocity = e.first[i] = e.first[i] * mu + e.grad[i];
    e.param[i] -= rate * (nesterov ? e.grad[i] + mu * velocity : velocity);
  }
}

// The last block advances the powers, once all have read them. `ahead` corrects by the next ones.
KERNEL adam(Table table, Index entries, CHECK_PARAMETERS, double beta1, double beta2, T epsilon,
            Index ahead, unsigned* ticket) {
  FIND_ENTRY
  const double power1 = T(*e.power1 * (ahead ? beta1 : 1)), power2 = T(*e.power2 * (ahead ? beta2 : 1));
  const T rate = *e.rate * sqrt(1 - power2) / (1 - power1);
  if (!*fault && IS_WITHIN(power1 == 1 || !(power2 <= 1), 1)) FOR_CHUNK(i) {
    const T grad = e.grad[i];
    const T first = e.first[i] = e.first[i] * T(beta1) + grad * T(1 - beta1);
    const T second = e.second[i] = e.second[i] * T(beta2) + grad * grad * T(1 - beta2);
    e.param[i] -= first / (sqrt(second) + epsilon) * rate;
  }
  if (is_last_block(ticket, gridDim.x) && threadIdx.x < entries && !*(volatile Index*)fault) {
    *table.of[threadIdx.x].power1 *= beta1;
    *table.of[threadIdx.x].power2 *= beta2;
  }
}
