enum { SUM, MAX, MIN };

// Rows `bounds[s]` to `bounds[s + 1]` combined into row s. No segment is empty.
KERNEL reduce_segments(Index count, Index width, Index how, const Index* bounds, const T* x,
                       T* out) {
  FOR_EACH(i, count) {
    Index segment = i / width, column = i % width;
    T total = x[bounds[segment] * width + column];
    for (Index row = bounds[segment] + 1; row < bounds[segment + 1]; row++) {
      T next = x[row * width + column];
      if (how == SUM) total += next;
      else if (next != next || (how == MAX ? next > total : next < total)) total = next;
    }
    out[i] = total;
  }
}
