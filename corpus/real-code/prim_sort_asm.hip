#include <hip/hip_runtime.h>
#include <rocprim/rocprim.hpp>
struct Pinned {
  __device__ bool operator()(int a, int b) const { asm volatile("" : "+m"(a)); return a < b; }
};
template <class T, class Less>
hipError_t sort(void *tmp, size_t &bytes, const T *in, T *out, size_t n) {
  return rocprim::merge_sort(tmp, bytes, in, out, n, Less{});
}
#define SORT(T, Less) template hipError_t sort<T, Less>(void *, size_t &, const T *, T *, size_t);
#ifdef MANY_TYPES
#define BOTH_WAYS(T) SORT(T, rocprim::less<T>) SORT(T, rocprim::greater<T>)
BOTH_WAYS(char) BOTH_WAYS(short) BOTH_WAYS(long) BOTH_WAYS(float) BOTH_WAYS(double) BOTH_WAYS(unsigned)
#define VECTORS(T) SORT(T##2, ByX) SORT(T##3, ByX) SORT(T##4, ByX)
struct ByX {
  template <class T> __device__ bool operator()(const T &a, const T &b) const { return a.x < b.x; }
};
VECTORS(char) VECTORS(uchar) VECTORS(short) VECTORS(ushort) VECTORS(int) VECTORS(uint)
VECTORS(long) VECTORS(ulong) VECTORS(longlong) VECTORS(ulonglong) VECTORS(float) VECTORS(double)
#endif
SORT(int, Pinned)
