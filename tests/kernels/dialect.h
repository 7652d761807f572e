// The plain C++ dialect of the kernels in csrc/backends/kernels/source. It includes nothing, so
// that a kernel compiles in a moment. lanes.h runs the result.
#pragma once

typedef long long Long;
typedef unsigned long long ULong;

#define FUNCTION inline
#define DEVICE
#define SHARED

// What the runner tells a kernel, and how a lane waits for the others.
struct HostLane {
  int index;
  Long block;
  char* scratch;
  void (*wait)();
};
static const HostLane* host_lane;

inline void barrier() {
  host_lane->wait();
}

inline float float_from_bits(unsigned bits) {
  return __builtin_bit_cast(float, bits);
}
inline unsigned bits_from_float(float value) {
  return __builtin_bit_cast(unsigned, value);
}

#ifdef __aarch64__
typedef __fp16 HostHalf;
#else
typedef _Float16 HostHalf;
#endif
inline float widen_half(unsigned short bits) {
  return __builtin_bit_cast(HostHalf, bits);
}
inline unsigned short narrow_half(float value) {
  return __builtin_bit_cast(unsigned short, HostHalf(value));
}

#define OF_ONE(name)                    \
  static inline float name(float x) {   \
    return __builtin_##name##f(x);      \
  }                                     \
  static inline double name(double x) { \
    return __builtin_##name(x);         \
  }
#define OF_TWO(name)                              \
  static inline float name(float a, float b) {    \
    return __builtin_##name##f(a, b);             \
  }                                               \
  static inline double name(double a, double b) { \
    return __builtin_##name(a, b);                \
  }
namespace host_math {
OF_ONE(exp)
OF_ONE(log)
OF_ONE(sqrt) OF_ONE(tanh) OF_ONE(erf) OF_ONE(rint) OF_ONE(fabs) OF_TWO(pow) OF_TWO(atan2)
}  // namespace host_math
using namespace host_math;

// Calls an entry point with arguments given by address, as a GPU's driver does.
template <class... Parameters>
void call_entry(void (*entry)(Parameters...), void** arguments) {
  struct InOrder {  // Braces evaluate from left to right.
    InOrder(void (*entry)(Parameters...), Parameters... values) { entry(values...); }
  };
  InOrder{entry, *static_cast<Parameters*>(*arguments++)...};
}
