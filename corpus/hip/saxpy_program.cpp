// A whole program as hipcc takes it. Its host code needs the system's headers.
#include <hip/hip_runtime.h>

#include <iostream>
#include <vector>

__global__ void saxpy(float a, const float *x, float *y, size_t count) {
  const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) y[i] += a * x[i];
}

int main() {
  std::vector<float> host(1024, 1.0f);
  const size_t bytes = host.size() * sizeof(float);
  float *device = nullptr;
  if (hipMalloc(&device, bytes) != hipSuccess) return 1;
  if (hipMemcpy(device, host.data(), bytes, hipMemcpyHostToDevice) != hipSuccess) return 1;
  saxpy<<<host.size() / 256, 256>>>(2.0f, device, device, host.size());
  if (hipMemcpy(host.data(), device, bytes, hipMemcpyDeviceToHost) != hipSuccess) return 1;
  std::cout << host.front() << '\n';
}
