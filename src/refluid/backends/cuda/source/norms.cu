// Layer normalisation of [rows, width], and batch normalisation of [outer, channels, inner].

#include "lanes.cu"
#include "sums.cu"

KERNEL layer_norm(Index rows, Index width, T epsilon, const T* x, const T* scale, const T* bias,
                  T* means, T* variances, T* y) {
  const Index row = line_number();
  if (row >= rows) return;
  x += row * width, y += row * width;
  T mean = 0, variance = 0;
  FOR_LANES(j, width) mean += x[j];
  mean = sum_of_lanes(mean) / width;
  FOR_LANES(j, width) variance += (x[j] - mean) * (x[j] - mean);
  variance = sum_of_lanes(variance) / width;
  const T inverse = 1 / sqrt(variance + epsilon);
  FOR_LANES(j, width) y[j] = (x[j] - mean) * inverse * (scale ? scale[j] : 1) + (bias ? bias[j] : 0);
  if (threadIdx.x % LANES == 0) means[row] = mean, variances[row] = variance;
}

KERNEL layer_norm_back(Index rows, Index width, T epsilon, const T* x, const T* means,
                       const T* variances, const T* d_y, const T* scale, T* d_x) {
  const Index row = line_number();
  if (row >= rows) return;
  x += row * width, d_y += row * width, d_x += row * width;
  const T mean = means[row], inverse = 1 / sqrt(variances[row] + epsilon);
  T plain = 0, weighted = 0;
  FOR_LANES(j, width) {
    const T d = d_y[j] * (scale ? scale[j] : 1);
    plain += d, weighted += d * (x[j] - mean) * inverse;
  }
  plain = sum_of_lanes(plain) / width, weighted = sum_of_lanes(weighted) / width;
  FOR_LANES(j, width)
    d_x[j] = (d_y[j] * (scale ? scale[j] : 1) - plain - (x[j] - mean) * inverse * weighted) * inverse;
}

KERNEL layer_norm_parameters_back(SUM_PARAMETERS, T epsilon, const T* x, const T* means,
                                  const T* variances, const T* d_y, T* d_scale, T* d_bias) {
  Sums<2> sums(SUM_ARGUMENTS);
  FOR_TERMS(row, sums) {
    const Index i = row * results + sums.result;
    sums.of[0] += d_y[i] * (x[i] - means[row]) / sqrt(variances[row] + epsilon);
    sums.of[1] += d_y[i];
  }
  if (sums.finish()) d_scale[sums.result] = sums.of[0], d_bias[sums.result] = sums.of[1];
}

DEVICE unsigned member(unsigned channel, unsigned term, unsigned channels, unsigned inner) {
  return (term / inner * channels + channel) * inner + term % inner;
}

// Sums are taken about the mean of a few members, so that a large mean costs no digits.
KERNEL batch_statistics(SUM_PARAMETERS, Index inner, T epsilon, T momentum, const T* x,
                        const T* old_mean, const T* old_variance, T* mean, T* inverse, T* new_mean,
                        T* new_variance) {
  Sums<2> sums(SUM_ARGUMENTS);
  const unsigned c = sums.result;
  T centre = 0;
  for (int k = 1; k < 8 && c < results; k += 2) centre += x[member(c, terms * k / 8, results, inner)] / 4;
  FOR_TERMS(term, sums) {
    const T value = x[member(c, term, results, inner)] - centre;
    sums.of[0] += value, sums.of[1] += value * value;
  }
  if (!sums.finish()) return;
  const T shift = sums.of[0] / terms, spread = sums.of[1] / terms - shift * shift;
  const T variance = spread < 0 ? 0 : spread;
  mean[c] = centre + shift, inverse[c] = 1 / sqrt(variance + epsilon);
  new_mean[c] = old_mean[c] * momentum + (centre + shift) * (1 - momentum);
  new_variance[c] = old_variance[c] * momentum + variance * (1 - momentum);
}

KERNEL frozen_statistics(Index count, T epsilon, const T* old_mean, const T* old_variance, T* mean,
                         T* inverse) {
  FOR_EACH(c, count) mean[c] = old_mean[c], inverse[c] = 1 / sqrt(old_variance[c] + epsilon);
}

KERNEL batch_norm(Index count, Index channels, Index inner, const T* x, const T* mean,
                  const T* inverse, const T* scale, const T* bias, T* y) {
  FOR_EACH(i, count) {
    const unsigned c = unsigned(i) / unsigned(inner) % unsigned(channels);
    y[i] = (x[i] - mean[c]) * inverse[c] * scale[c] + bias[c];
  }
}

KERNEL batch_norm_parameters_back(SUM_PARAMETERS, Index inner, const T* x, const T* mean,
                                  const T* inverse, const T* d_y, T* d_scale, T* d_bias) {
  Sums<2> sums(SUM_ARGUMENTS);
  const unsigned c = sums.result;
  FOR_TERMS(term, sums) {
    const unsigned i = member(c, term, results, inner);
    sums.of[0] += d_y[i] * (x[i] - mean[c]), sums.of[1] += d_y[i];
  }
  if (sums.finish()) d_scale[c] = sums.of[0] * inverse[c], d_bias[c] = sums.of[1];
}

// `share` is a member's weight in the statistics, which is zero if they are frozen.
KERNEL batch_norm_back(Index count, Index channels, Index inner, T share, const T* x, const T* mean,
                       const T* inverse, const T* d_y, const T* d_scale, const T* d_bias,
                       const T* scale, T* d_x) {
  FOR_EACH(i, count) {
    const unsigned c = unsigned(i) / unsigned(inner) % unsigned(channels);
    T d = d_y[i];
    if (share) d -= share * (d_bias[c] + (x[i] - mean[c]) * inverse[c] * d_scale[c]);
    d_x[i] = d * scale[c] * inverse[c];
  }
}
