#include "nvidia/codegen/stand_in_headers.h"

namespace tileweave::codegen {
namespace {

constexpr const char* kIntegers = R"(#pragma once
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
typedef long long intptr_t;
typedef unsigned long long uintptr_t;
namespace std {
using ::int8_t, ::uint8_t, ::int16_t, ::uint16_t, ::int32_t, ::uint32_t, ::int64_t, ::uint64_t, ::uintptr_t;
}
#define INT8_MIN (-128)
#define INT8_MAX 127
#define UINT8_MAX 255
#define INT16_MIN (-32768)
#define INT16_MAX 32767
#define UINT16_MAX 65535
#define INT32_MIN (-2147483647 - 1)
#define INT32_MAX 2147483647
#define UINT32_MAX 4294967295u
#define INT64_MIN (-9223372036854775807LL - 1)
#define INT64_MAX 9223372036854775807LL
#define UINT64_MAX 18446744073709551615ULL
#define INT_MIN INT32_MIN
#define INT_MAX INT32_MAX
#define UINT_MAX UINT32_MAX
)";

constexpr const char* kFloatLimits = R"(#pragma once
#define FLT_MIN 0x1p-126f
#define FLT_MAX 0x1.fffffep127f
#define FLT_EPSILON 0x1p-23f
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_EPSILON 0x1p-52
)";

constexpr const char* kMathConstants = R"(#pragma once
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#define M_PI 3.14159265358979323846
#define M_LOG2E 1.44269504088896340736
#define M_LN2 0.69314718055994530942
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
)";

}  // namespace

const Headers& stand_in_headers() {
  static const Headers headers = [] {
    Headers all;
    const auto add = [&](const char* text, std::initializer_list<const char*> names) {
      all.names.insert(all.names.end(), names);
      all.texts.resize(all.names.size(), text);
    };
    add(kIntegers, {"stdint.h"});
    add(kFloatLimits, {"float.h"});
    add(kMathConstants, {"math.h"});
    add("#include <stdint.h>\n", {"cstdint", "limits.h", "climits"});
    add("#include <float.h>\n", {"cfloat"});
    add("#include <math.h>\n", {"cmath"});
    // What these declare is built in.
    add("", {"assert.h", "cassert", "stddef.h", "cstddef", "stdio.h", "cstdio", "cuda.h", "cuda_runtime.h"});
    return all;
  }();
  return headers;
}

}  // namespace tileweave::codegen
