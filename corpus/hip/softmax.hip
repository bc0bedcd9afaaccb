// Row-wise softmax, one block to a row. Uses the device's math library and LDS.
#include "block_reduce.h"

extern "C" __global__ void __launch_bounds__(kBlock) softmax(float *rows, int columns) {
  float *row = rows + size_t(blockIdx.x) * columns;

  float largest = -__builtin_inff();
  for (int i = threadIdx.x; i < columns; i += kBlock) largest = fmaxf(largest, row[i]);
  largest = block_reduce(largest, [](float a, float b) { return fmaxf(a, b); });

  float total = 0;
  for (int i = threadIdx.x; i < columns; i += kBlock) total += row[i] = expf(row[i] - largest);
  total = block_reduce(total, [](float a, float b) { return a + b; });

  for (int i = threadIdx.x; i < columns; i += kBlock) row[i] /= total;
}
