// Rows of `width` numbers, grouped into `sequences` by `offsets`.

enum { SUM, SQRT, AVERAGE, MAX, FIRST, LAST };

#define LEVEL_PARAMETERS Index width, Index sequences, const Index* offsets

DEVICE Index owner_of(Index row, Index sequences, const Index* offsets) {
  Index low = 0, high = sequences;
  while (high - low > 1) {
    const Index middle = (low + high) / 2;
    if (offsets[middle] <= row) low = middle;
    else high = middle;
  }
  return low;
}

DEVICE T divisor(Index how, Index length) {
  return how == AVERAGE ? T(length) : how == SQRT ? sqrt(T(length)) : T(1);
}

KERNEL pool(Index count, LEVEL_PARAMETERS, Index how, T padding, const T* x, int* winners, T* out) {
  FOR_EACH(i, count) {
    const Index start = offsets[i / width], end = offsets[i / width + 1];
    const T* column = x + i % width;
    Index winner = start == end ? -1 : how == LAST ? end - 1 : start;
    T value = start == end ? padding : column[winner * width];
    for (Index row = start + 1; row < end && how <= MAX; row++) {
      const T next = column[row * width];
      if (how != MAX) value += next;
      else if (next > value || next != next) value = next, winner = row;
    }
    out[i] = start == end ? value : value / divisor(how, end - start);
    if (winners) winners[i] = winner;
  }
}

// The adjoint of `pool`.
KERNEL spread(Index count, LEVEL_PARAMETERS, Index how, const T* x, const int* winners, T* out) {
  FOR_EACH(i, count) {
    const Index row = i / width, s = owner_of(row, sequences, offsets), at = s * width + i % width;
    const Index start = offsets[s], end = offsets[s + 1];
    const Index chosen = how == MAX ? winners[at] : how == FIRST ? start : how == LAST ? end - 1 : row;
    out[i] = row == chosen ? x[at] / divisor(how, end - start) : 0;
  }
}

// Sequence s of x is copied `copies[s + 1] - copies[s]` times. `made` has the copies' offsets.
KERNEL repeat(Index count, LEVEL_PARAMETERS, const Index* copies, const Index* made, const T* x,
              T* out) {
  FOR_EACH(i, count) {
    const Index row = i / width, copy = owner_of(row, copies[sequences], made);
    out[i] = x[(offsets[owner_of(copy, sequences, copies)] + row - made[copy]) * width + i % width];
  }
}

KERNEL repeat_back(Index count, LEVEL_PARAMETERS, const Index* copies, const Index* made,
                   const T* d_out, T* d_x) {
  FOR_EACH(i, count) {
    const Index row = i / width, s = owner_of(row, sequences, offsets);
    T total = 0;
    for (Index copy = copies[s]; copy < copies[s + 1]; copy++)
      total += d_out[(made[copy] + row - offsets[s]) * width + i % width];
    d_x[i] = total;
  }
}

// For each row, the `length` rows from `shift` after it on, side by side. Past its sequence, zeros.
KERNEL windows(Index count, LEVEL_PARAMETERS, Index shift, Index length, const T* x, T* out) {
  FOR_EACH(i, count) {
    const Index row = i / width, s = owner_of(row, sequences, offsets);
    for (Index k = 0, from = row + shift; k < length; k++, from++) {
      const bool is_inside = offsets[s] <= from && from < offsets[s + 1];
      out[(row * length + k) * width + i % width] = is_inside ? x[from * width + i % width] : 0;
    }
  }
}

KERNEL windows_back(Index count, LEVEL_PARAMETERS, Index shift, Index length, const T* d_out,
                    T* d_x) {
  FOR_EACH(i, count) {
    const Index row = i / width, s = owner_of(row, sequences, offsets);
    T total = 0;
    for (Index k = 0, to = row - shift; k < length; k++, to--)
      if (offsets[s] <= to && to < offsets[s + 1]) total += d_out[(to * length + k) * width + i % width];
    d_x[i] = total;
  }
}
