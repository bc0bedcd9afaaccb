// A tiled matrix product, written for hipcc. An autotuner would build it for many values of TILE.
#include <hip/hip_runtime.h>
#include <hip/hip_fp16.h>

#ifndef TILE
#define TILE 16
#endif
#ifndef ALPHA
#define ALPHA 1
#endif

template <int Tile>
__global__ void gemm(const __half *a, const __half *b, float *c, int n) {
  __shared__ float as[Tile][Tile], bs[Tile][Tile];
  int x = threadIdx.x, y = threadIdx.y;
  int row = blockIdx.y * Tile + y, column = blockIdx.x * Tile + x;
  float sum = 0;
  for (int start = 0; start < n; start += Tile) {
    as[y][x] = __half2float(a[row * n + start + x]);
    bs[y][x] = __half2float(b[(start + y) * n + column]);
    __syncthreads();
#pragma unroll
    for (int k = 0; k < Tile; k++) sum += as[y][k] * bs[k][x];
    __syncthreads();
  }
  c[row * n + column] = fmaxf(ALPHA * sum, 0.f);
}

void launch(const __half *a, const __half *b, float *c, int n) {
  gemm<TILE><<<dim3(n / TILE, n / TILE), dim3(TILE, TILE)>>>(a, b, c, n);
}
