#pragma once

constexpr int kBlock = 256;

// Every thread of the block gets the result.
template <class Combine> __device__ float block_reduce(float value, Combine combine) {
  __shared__ float partial[kBlock];
  __syncthreads();
  partial[threadIdx.x] = value;
  for (int half = kBlock / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half)
      partial[threadIdx.x] = combine(partial[threadIdx.x], partial[threadIdx.x + half]);
  }
  __syncthreads();
  return partial[0];
}
