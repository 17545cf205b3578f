// What the kernels use of CUDA C++, for the host's compiler. `threads.cpp` runs them.

struct Triple { unsigned x, y, z; };
extern "C" Triple threadIdx, blockIdx, blockDim, gridDim;
extern "C" double exchanged[];
extern "C" void wait_at(int state);

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(threads, blocks)
#define __align__(bytes) __attribute__((aligned(bytes)))

// Of a parameter: whether it is a pointer, its size or that of what it points at, and its kind.
template <class X> struct Kind { enum { code = 'V' }; };
template <> struct Kind<float> { enum { code = 'f' }; };
template <> struct Kind<double> { enum { code = 'f' }; };
template <> struct Kind<long long> { enum { code = 'i' }; };
template <> struct Kind<int> { enum { code = 'i' }; };
template <class X> struct Kind<const X> : Kind<X> {};
template <class X> struct Parameter { enum { pointer = 0, size = sizeof(X), kind = Kind<X>::code }; };
template <class X> struct Parameter<X*> : Parameter<X> { enum { pointer = 1 }; };

template <class... X> int describe(void (*)(X...), int* out) {
  ((*out++ = Parameter<X>::pointer, *out++ = Parameter<X>::size, *out++ = Parameter<X>::kind), ...);
  return sizeof...(X);
}

template <class... X> struct Call {  // braces evaluate their items in order
  Call(void (*kernel)(X...), X... arguments) { kernel(arguments...); }
};
template <class... X> void call(void (*kernel)(X...), void** next) {
  Call<X...>{kernel, *(X*)*next++...};
}

#define EXPORT(name) \
  extern "C" void call_##name(void** arguments) { call(card::name, arguments); } \
  extern "C" int describe_##name(int* out) { return describe(card::name, out); }

namespace card {

inline void __syncthreads() { wait_at(2); }
inline void __threadfence() {}

template <class X> X __shfl_xor_sync(unsigned, X value, int lanes) {
  exchanged[threadIdx.x] = value;
  wait_at(1);
  value = exchanged[threadIdx.x ^ lanes];
  wait_at(1);
  return value;
}

template <class X> X atomicAdd(X* at, X value) { X old = *at; *at += value; return old; }
template <class X> X atomicCAS(X* at, X expected, X value) {
  X old = *at;
  if (old == expected) *at = value;
  return old;
}
inline unsigned atomicInc(unsigned* at, unsigned last) {
  unsigned old = *at;
  *at = old >= last ? 0 : old + 1;
  return old;
}

#define MATH(name) \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
MATH(fabs) MATH(sqrt) MATH(floor) MATH(ceil) MATH(rint) MATH(trunc) MATH(exp) MATH(expm1) MATH(log)
MATH(log1p) MATH(tanh) MATH(erf) MATH(sin) MATH(cos) MATH(asin) MATH(acos) MATH(atan)
inline float pow(float x, float y) { return __builtin_powf(x, y); }
inline double pow(double x, double y) { return __builtin_pow(x, y); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

}
