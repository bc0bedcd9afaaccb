// Stands in for <math.h> and <cmath>. The built-in header has the functions, but not in std.
#pragma once
namespace std {
using ::abs; using ::fabs; using ::fma; using ::fmax; using ::fmin; using ::fmod; using ::copysign;
using ::ceil; using ::floor; using ::rint; using ::round; using ::trunc; using ::isinf; using ::isnan;
using ::sqrt; using ::pow; using ::exp; using ::exp2; using ::log; using ::log2; using ::log10;
using ::sin; using ::cos; using ::tan; using ::atan; using ::atan2; using ::tanh; using ::erf;
}
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define M_PI 3.14159265358979323846
