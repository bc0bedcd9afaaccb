// Written for hipcc, with HIP's and standard headers, but device code only.
#include <hip/hip_runtime.h>

#include <cmath>
#include <cstdint>

__global__ void log_histogram(const float *values, std::uint32_t count, uint32_t *bins) {
  const uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const uint8_t bin = std::log2(1 + std::fabs(values[i]));
  atomicAdd(&bins[bin], 1u);
}
