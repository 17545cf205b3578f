// A linear-chain CRF. A block is one sequence, and a thread one of the `tags`, of LANES at most.
// A transition matrix has a row for starting, a row for ending, and then one for each tag.

#include "lanes.cu"

enum { START, END, MOVES };

// The sequences are given by `offsets`, or else are padded to `capacity` and have `lengths`.
#define BATCH_PARAMETERS Index tags, const Index* offsets, const Length* lengths, Index capacity, \
                         Index* fault, Index bad_length, Index bad_tag
#define FIND_SEQUENCE \
  const int j = threadIdx.x; \
  const bool is_tag = j < tags; \
  const Index first = offsets ? offsets[blockIdx.x] : blockIdx.x * capacity; \
  const Index length = offsets ? offsets[blockIdx.x + 1] - first : lengths[blockIdx.x]; \
  const Index end = first + (offsets || is_within(fault, bad_length, length, capacity + 1) ? length : 0); \
  const Index padded_end = offsets ? end : first + capacity;
#define LABEL(row) (is_within(fault, bad_tag, labels[row], tags) ? (Index)labels[row] : 0)

// Scores as odds. Every path takes as many moves as another, so the shift by `top` cancels.
KERNEL __launch_bounds__(LANES, 1) odds(Index count, const T* transition, T* top, T* out) {
  T best = minus_infinity();
  FOR_LANES(at, count) best = combined<true>(best, transition[at]);
  best = max_of_lanes(best);
  FOR_LANES(at, count) out[at] = exp(transition[at] - best);
  if (threadIdx.x == 0) *top = best;
}

KERNEL __launch_bounds__(LANES, 1) forward(BATCH_PARAMETERS, const Id* labels, const T* emission,
                                        const T* transition, const T* top, const T* odds, T* alpha,
                                        T* evidence, T* costs) {
  FIND_SEQUENCE
  __shared__ T beliefs[LANES];
  T prior = is_tag ? odds[START * tags + j] : 0, belief = 0, cost = 0;
  Index source = START;
  for (Index row = first; row < end; row++) {
    const Index at = row * tags + j, label = LABEL(row);
    const T best = max_of_lanes(is_tag ? emission[at] : minus_infinity());
    const T seen = is_tag ? exp(emission[at] - best) : 0, total = sum_of_lanes(prior * seen);
    beliefs[j] = belief = prior * seen / total;
    if (is_tag) alpha[at] = belief, evidence[at] = seen;
    cost += log(total) - (emission[row * tags + label] - best) - (transition[source * tags + label] - *top);
    source = MOVES + label, prior = 0;
    __syncthreads();
    for (int k = 0; k < tags && is_tag; k++) prior += beliefs[k] * odds[(MOVES + k) * tags + j];
    __syncthreads();
  }
  const T closing = sum_of_lanes(is_tag ? belief * odds[END * tags + j] : 0);
  if (end > first) cost += log(closing) - (transition[END * tags + source - MOVES] - *top);
  if (j == 0) costs[blockIdx.x] = cost;
  for (Index row = end; row < padded_end && is_tag; row++) alpha[row * tags + j] = evidence[row * tags + j] = 0;
}

// How often the model expects each score to be used, less how often the labels use it. Each
// sequence has a `d_transition` of its own, in which a thread has one column.
KERNEL __launch_bounds__(LANES, 1) backward(BATCH_PARAMETERS, const Id* labels, const T* alpha,
                                         const T* evidence, const T* odds, const T* d_costs,
                                         T* d_emission, T* d_transition) {
  FIND_SEQUENCE
  __shared__ T weighted[LANES], beliefs[LANES];
  T* column = d_transition + blockIdx.x * (MOVES + tags) * tags + j;
  for (int k = 0; k < MOVES + tags && is_tag; k++) column[k * tags] = 0;
  const T d = d_costs[blockIdx.x];
  T beta = is_tag ? odds[END * tags + j] : 0, later = 0;
  for (Index row = end - 1; row >= first; row--) {
    const Index at = row * tags + j, label = LABEL(row);
    const T before = is_tag ? alpha[at] : 0, seen = is_tag ? evidence[at] : 0;
    weighted[j] = before * d / sum_of_lanes(before * beta);
    beliefs[j] = beta * seen / sum_of_lanes(beta * seen);
    __syncthreads();
    if (is_tag) {
      const T expected = d_emission[at] = weighted[j] * beta - (j == label ? d : 0);
      if (row == first) column[START * tags] = expected;
      if (row == end - 1) column[END * tags] = expected;
      else if (j == LABEL(row + 1)) column[(MOVES + label) * tags] -= d;
      beta = 0;
      for (int k = 0; k < tags; k++) {
        column[(MOVES + k) * tags] += weighted[k] * odds[(MOVES + k) * tags + j] * later;
        beta += odds[(MOVES + j) * tags + k] * beliefs[k];
      }
      later = beliefs[j];
    }
    __syncthreads();
  }
  for (Index row = end; row < padded_end && is_tag; row++) d_emission[row * tags + j] = 0;
}

// The best path; of tags that tie, the lowest. With labels, whether each agrees with it.
KERNEL __launch_bounds__(LANES, 1) viterbi(BATCH_PARAMETERS, const Id* labels, const T* emission,
                                        const T* transition, short* sources, Index* path) {
  FIND_SEQUENCE
  __shared__ T best[LANES];
  for (Index row = first; row < end; row++) {
    T arriving = is_tag ? transition[START * tags + j] : 0;
    int source = 0;
    for (int k = 0; k < tags && is_tag && row > first; k++) {
      const T score = best[k] + transition[(MOVES + k) * tags + j];
      if (k == 0 || score > arriving) arriving = score, source = k;
    }
    __syncthreads();
    if (is_tag) best[j] = arriving + emission[row * tags + j], sources[row * tags + j] = source;
    __syncthreads();
  }
  if (j) return;
  const T* closing = transition + END * tags;
  int tag = 0;
  for (int k = 1; k < tags && end > first; k++)
    if (best[k] + closing[k] > best[tag] + closing[tag]) tag = k;
  for (Index row = end - 1; row >= first; row--) {
    path[row] = labels ? labels[row] == tag : tag;
    tag = sources[row * tags + tag];
  }
  for (Index row = end; row < padded_end; row++) path[row] = 0;
}
