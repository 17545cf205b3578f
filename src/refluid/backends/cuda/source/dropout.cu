// A counter-based generator, SplitMix64: any element's number follows from the key and its index.

typedef unsigned long long Bits;

DEVICE Bits mixed(Bits z) {
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

// A captured graph keeps its `key`, so it counts `replays` on the device.
KERNEL dropout(Index count, Index key, const Index* replays, T probability, T factor, const T* x,
               unsigned char* mask, T* out) {
  const Bits stream = key ^ mixed(*replays);
  FOR_EACH(i, count) {
    const T uniform = T(unsigned(mixed(stream + i * 0x9e3779b97f4a7c15) >> 40)) / (1 << 24);
    mask[i] = uniform >= probability;
    out[i] = T(uniform >= probability) * x[i] * factor;
  }
}
