// One step of a recurrence, for all sequences at once.

#include "activations.cu"

// `i` counts through a state of `n` columns, and `g` points at the first of that unit's gates,
// which lie `n` apart. `product` is what the step's matrix product gave.

KERNEL gru_gates(Index count, Index n, Index gate, const T* product, const T* h, T* gates,
                 T* reset_h) {
  FOR_EACH(i, count) {
    T* g = gates + i / n * 3 * n + i % n;
    const T* p = product + i / n * 2 * n + i % n;
    g[0] = activate(gate, g[0] + p[0]);
    g[n] = activate(gate, g[n] + p[n]);
    reset_h[i] = g[n] * h[i];
  }
}

KERNEL gru_state(Index count, Index n, Index candidate, Index origin_mode, const T* product,
                 const T* h, T* gates, T* next) {
  FOR_EACH(i, count) {
    T* g = gates + i / n * 3 * n + i % n;
    T c = g[2 * n] = activate(candidate, g[2 * n] + product[i]);
    next[i] = h[i] + (origin_mode ? 1 - g[0] : g[0]) * (c - h[i]);
  }
}

// `d_h` comes in as the gradient from the later steps, and leaves as that of the earlier state.
KERNEL gru_state_back(Index count, Index n, Index gate, Index candidate, Index origin_mode,
                      const T* gates, const T* h, const T* d_next, T* d_h, T* d_gates) {
  FOR_EACH(i, count) {
    Index g = i / n * 3 * n + i % n;
    T u = gates[g], c = gates[g + 2 * n], d = d_h[i] + d_next[i];
    T taken = origin_mode ? 1 - u : u;
    d_gates[g] = d * (origin_mode ? h[i] - c : c - h[i]) * derivative(gate, u);
    d_gates[g + 2 * n] = d * taken * derivative(candidate, c);
    d_h[i] = d * (1 - taken);
  }
}

KERNEL gru_gates_back(Index count, Index n, Index gate, const T* gates, const T* h,
                      const T* d_reset_h, T* d_h, T* d_gates) {
  FOR_EACH(i, count) {
    Index r = i / n * 3 * n + n + i % n;
    d_gates[r] = d_reset_h[i] * h[i] * derivative(gate, gates[r]);
    d_h[i] += d_reset_h[i] * gates[r];
  }
}

// The gates are candidate, input, forget and output. `peepholes` has a row for the last three.
KERNEL lstm_step(Index count, Index n, Index gate, Index squash, Index candidate,
                 const T* peepholes, const T* product, const T* old_c, T* gates, T* c, T* h) {
  FOR_EACH(i, count) {
    T* g = gates + i / n * 4 * n + i % n;
    const T *p = product + i / n * 4 * n + i % n, *peep = peepholes + i % n;
    g[0] = activate(candidate, g[0] + p[0]);
    g[n] = activate(gate, g[n] + p[n] + old_c[i] * peep[0]);
    g[2 * n] = activate(gate, g[2 * n] + p[2 * n] + old_c[i] * peep[n]);
    c[i] = g[0] * g[n] + old_c[i] * g[2 * n];
    g[3 * n] = activate(gate, g[3 * n] + p[3 * n] + c[i] * peep[2 * n]);
    h[i] = g[3 * n] * activate(squash, c[i]);
  }
}

// `d_h` and `d_c` are the gradients from the later steps. `d_cell` is optional.
KERNEL lstm_step_back(Index count, Index n, Index gate, Index squash, Index candidate,
                      const T* peepholes, const T* gates, const T* old_c, const T* c,
                      const T* d_hidden, const T* d_cell, const T* d_h, T* d_c, T* d_gates) {
  FOR_EACH(i, count) {
    const T *g = gates + i / n * 4 * n + i % n, *peep = peepholes + i % n;
    T* d_g = d_gates + i / n * 4 * n + i % n;
    T d_out = d_h[i] + d_hidden[i], squashed = activate(squash, c[i]);
    d_g[3 * n] = d_out * squashed * derivative(gate, g[3 * n]);
    T d = d_c[i] + d_out * g[3 * n] * derivative(squash, squashed) + d_g[3 * n] * peep[2 * n];
    if (d_cell) d += d_cell[i];
    d_g[0] = d * g[n] * derivative(candidate, g[0]);
    d_g[n] = d * g[0] * derivative(gate, g[n]);
    d_g[2 * n] = d * old_c[i] * derivative(gate, g[2 * n]);
    d_c[i] = d * g[2 * n] + d_g[n] * peep[0] + d_g[2 * n] * peep[n];
  }
}
