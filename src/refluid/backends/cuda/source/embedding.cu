// Rows of a table, by their ids. `padding` is an id that stands for zeros, if `has_padding`.

#define TABLE_PARAMETERS Index height, Index width, Index has_padding, Index padding, const Id* ids

KERNEL take_rows(Index count, TABLE_PARAMETERS, CHECK_PARAMETERS, const T* table, T* out) {
  FOR_EACH(i, count) {
    const Index id = ids[i / width];
    const bool is_read = !(has_padding && id == padding) && IS_WITHIN(id, height);
    out[i] = is_read ? table[id * width + i % width] : 0;
  }
}

// Adds the rows, or with a `rate` descends by them. Repeated ids are added in no fixed order.
KERNEL add_rows(Index count, TABLE_PARAMETERS, const Index* fault, const T* rate, const T* rows,
                T* table) {
  if (fault && *fault) return;
  FOR_EACH(i, count) {
    const Index id = ids[i / width];
    if (0 <= id && id < height && !(has_padding && id == padding))
      atomicAdd(table + id * width + i % width, rate ? -*rate * rows[i] : rows[i]);
  }
}
