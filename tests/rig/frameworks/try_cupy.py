"""Uses CuPy's element-wise operations, its reductions and a kernel of its user's."""
import cupy as cp

x = cp.arange(1 << 12, dtype=cp.float32).reshape(64, 64)
y = cp.tanh(x * 2 + 1)
cp.where(y > 0.5, y, 0).sum(axis=0).max().get()
cp.ElementwiseKernel("T a, T b", "T c", "c = (a - b) * (a - b)", "squared_difference")(x, y)
