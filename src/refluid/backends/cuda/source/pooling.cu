// Pooling images of [batch, height, width, inner]. In NCHW the channels are part of the batch.

struct Axis {  // a `kernel` of zero spreads `count` windows evenly
  int size, count, kernel, stride, before;

  DEVICE int clipped(int at) const { return at < 0 ? 0 : at > size ? size : at; }
  DEVICE int start(int w) const { return kernel ? clipped(w * stride - before) : w * size / count; }
  DEVICE int end(int w) const {
    return kernel ? clipped(w * stride - before + kernel) : ((w + 1) * size + count - 1) / count;
  }
  // No window before this one holds the position.
  DEVICE int first_holding(int at) const {
    if (!kernel) return at * count / size;
    return at + before < kernel ? 0 : (at + before - kernel) / stride + 1;
  }
};

struct Geometry { Axis rows, columns; int inner, is_max, divisor; };  // 0: each window's own area

struct Position {
  int image, row, column, channel;

  DEVICE Position(unsigned i, unsigned height, unsigned width, unsigned inner) {
    channel = i % inner, column = i / inner % width;
    row = i / inner / width % height, image = i / inner / width / height;
  }
};

DEVICE int divisor(const Geometry& g, int row, int column) {
  const int area = (g.rows.end(row) - g.rows.start(row)) * (g.columns.end(column) - g.columns.start(column));
  return g.divisor ? g.divisor : area ? area : 1;
}

// `winners` gets the index in x of each window's first maximum, or -1.
KERNEL pool(Index count, Geometry g, T lowest, const T* x, int* winners, T* out) {
  FOR_EACH(i, count) {
    const Position p(i, g.rows.count, g.columns.count, g.inner);
    const int bottom = g.rows.end(p.row), left = g.columns.start(p.column), right = g.columns.end(p.column);
    T total = 0, best = lowest;
    int winner = -1;
    for (int row = g.rows.start(p.row); row < bottom; row++)
      for (int column = left; column < right; column++) {
        const int at = ((p.image * g.rows.size + row) * g.columns.size + column) * g.inner + p.channel;
        total += x[at];
        if (winner < 0 || x[at] > best) winner = at, best = x[at];
        if (x[at] != x[at]) best = x[at];
      }
    if (winners) winners[i] = winner;
    if (out) out[i] = g.is_max ? best : total / divisor(g, p.row, p.column);
  }
}

KERNEL pool_back(Index count, Geometry g, const int* winners, const T* d_out, T* d_x) {
  FOR_EACH(i, count) {
    const Position p(i, g.rows.size, g.columns.size, g.inner);
    T total = 0;
    for (int row = g.rows.first_holding(p.row); row < g.rows.count && g.rows.start(row) <= p.row; row++)
      for (int column = g.columns.first_holding(p.column);
           column < g.columns.count && g.columns.start(column) <= p.column; column++) {
        const int at = ((p.image * g.rows.count + row) * g.columns.count + column) * g.inner + p.channel;
        if (!g.is_max) total += d_out[at] / divisor(g, row, column);
        else if (winners[at] == i) total += d_out[at];
      }
    d_x[i] = total;
  }
}
