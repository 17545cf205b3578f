// Softmax along the middle axis of [outer, length, inner], or over each sequence of `offsets`.

#include "lanes.cu"

#define LINE_PARAMETERS Index lines, Index length, Index inner, const Index* offsets
#define FIND_LINE \
  const Index line = line_number(); \
  if (line >= lines) return; \
  const Index first = offsets ? offsets[line] : line / inner * length * inner + line % inner; \
  if (offsets) length = offsets[line + 1] - first;
#define AT(j) (first + (j) * inner)

DEVICE T at_least(T value, T lowest) { return value < lowest ? lowest : value; }

// With labels, which are class numbers or else probabilities, it gives their cross entropy too.
KERNEL softmax(LINE_PARAMETERS, T lowest, const T* x, T* out, const Id* classes, const T* soft,
               Index ignored, CHECK_PARAMETERS, T* loss) {
  FIND_LINE
  T top = minus_infinity(), total = 0, cost = 0;
  FOR_LANES(j, length) top = combined<true>(top, x[AT(j)]);
  top = max_of_lanes(top);
  FOR_LANES(j, length) total += exp(at_least(x[AT(j)] - top, lowest));
  total = sum_of_lanes(total);
  FOR_LANES(j, length) {
    const T shifted = at_least(x[AT(j)] - top, lowest);
    out[AT(j)] = exp(shifted) / total;
    if (soft) cost += soft[AT(j)] * (log(total) - shifted);
  }
  if (soft) cost = sum_of_lanes(cost);
  if (!loss || threadIdx.x % LANES) return;
  if (classes && classes[line] != ignored && IS_WITHIN(classes[line], length))
    cost = log(total) - at_least(x[AT(classes[line])] - top, lowest);
  loss[line] = cost;
}

// The gradient that comes through the result, through the loss, or through both.
KERNEL softmax_back(LINE_PARAMETERS, const T* out, const T* d_out, const Id* classes, const T* soft,
                    Index ignored, const T* d_loss, T* d_x) {
  FIND_LINE
  const T d = !d_loss || (classes && classes[line] == ignored) ? 0 : d_loss[line];
  T shared = 0;
  FOR_LANES(j, length) {
    if (soft) shared += soft[AT(j)] * d;
    if (d_out) shared -= d_out[AT(j)] * out[AT(j)];
  }
  if (soft || d_out) shared = sum_of_lanes(shared);
  if (classes) shared += d;
  FOR_LANES(j, length) {
    const T label = soft ? soft[AT(j)] : T(classes && classes[line] == j);
    d_x[AT(j)] = out[AT(j)] * (d_out ? shared + d_out[AT(j)] : shared) - (label ? label * d : 0);
  }
}
