// LD_PRELOAD stand-in for the HIP runtime / rocBLAS calls that libMIOpen makes. Nothing runs on a
// GPU. MOCK_ARCH=gfx90a:sramecc+:xnack-  MOCK_CU=104
#define __HIP_PLATFORM_AMD__ 1
#include <hip/hip_runtime_api.h>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <sys/mman.h>

static const char *variable(const char *n, const char *d) {
  auto v = getenv(n);
  return v && *v ? v : d;
}

static const char *arch() { return variable("MOCK_ARCH", "gfx90a:sramecc+:xnack-"); }

static int compute_units() { return atoi(variable("MOCK_CU", "104")); }

static size_t memory() { return size_t{64} << 30; }

static int wave_size() { return strncmp(arch(), "gfx1", 4) ? 64 : 32; }

static std::mutex mutex;
static auto &allocations = *new std::map<void *, size_t>;

extern "C" {
hipError_t hipInit(unsigned) { return hipSuccess; }

hipError_t hipGetDevice(int *d) {
  *d = 0;
  return hipSuccess;
}

hipError_t hipGetDeviceCount(int *n) {
  *n = 1;
  return hipSuccess;
}

hipError_t hipSetDevice(int) { return hipSuccess; }

hipError_t hipDeviceSynchronize() { return hipSuccess; }

hipError_t hipGetDeviceProperties(hipDeviceProp_t *p, int) {
  memset(p, 0, sizeof *p);
  strcpy(p->name, "mock");
  snprintf(p->gcnArchName, sizeof p->gcnArchName, "%s", arch());
  p->warpSize = wave_size();
  p->multiProcessorCount = compute_units();
  p->totalGlobalMem = memory();
  p->sharedMemPerBlock = 65536;
  p->maxThreadsPerBlock = 1024;
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int *v, hipDeviceAttribute_t a, int) {
  switch (a) {
  case hipDeviceAttributeMaxSharedMemoryPerBlock:
    *v = 65536;
    break;
  case hipDeviceAttributeMultiprocessorCount:
    *v = compute_units();
    break;
  case hipDeviceAttributeMaxGridDimX:
    *v = 2147483647;
    break;
  case hipDeviceAttributeWarpSize:
    *v = wave_size();
    break;
  case hipDeviceAttributeCooperativeLaunch:
    *v = 1;
    break;
  default:
    fprintf(stderr, "mock: unhandled attribute %d\n", a);
    *v = 0;
  }
  return hipSuccess;
}

hipError_t hipDeviceTotalMem(size_t *b, hipDevice_t) {
  *b = memory();
  return hipSuccess;
}

hipError_t hipMemGetInfo(size_t *f, size_t *t) {
  *f = *t = memory();
  return hipSuccess;
}

hipError_t hipMalloc(void **p, size_t n) { // address space only, never touched
  *p = mmap(0, n + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (*p == MAP_FAILED)
    return hipErrorOutOfMemory;
  std::lock_guard<std::mutex> lock(mutex);
  allocations[*p] = n;
  return hipSuccess;
}

hipError_t hipHostMalloc(void **p, size_t n, unsigned) { return hipMalloc(p, n); }

hipError_t hipFree(void *p) {
  std::lock_guard<std::mutex> lock(mutex);
  auto i = allocations.find(p);
  if (i != allocations.end()) {
    munmap(p, i->second + 1);
    allocations.erase(i);
  }
  return hipSuccess;
}

hipError_t hipMemPtrGetInfo(void *p, size_t *n) {
  std::lock_guard<std::mutex> lock(mutex);
  auto i = allocations.find(p);
  *n = i == allocations.end() ? 0 : i->second;
  return hipSuccess;
}

hipError_t hipMemcpy(void *, const void *, size_t, hipMemcpyKind) { return hipSuccess; }

hipError_t hipMemcpyWithStream(void *, const void *, size_t, hipMemcpyKind, hipStream_t) {
  return hipSuccess;
}

hipError_t hipMemsetAsync(void *, int, size_t, hipStream_t) { return hipSuccess; }

hipError_t hipStreamCreate(hipStream_t *s) {
  *s = (hipStream_t)malloc(1);
  return hipSuccess;
}

hipError_t hipStreamCreateWithFlags(hipStream_t *s, unsigned) { return hipStreamCreate(s); }

hipError_t hipStreamDestroy(hipStream_t) { return hipSuccess; }

hipError_t hipStreamSynchronize(hipStream_t) { return hipSuccess; }

hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t, unsigned) { return hipSuccess; }

hipError_t hipEventCreate(hipEvent_t *e) {
  *e = (hipEvent_t)8;
  return hipSuccess;
}

hipError_t hipEventCreateWithFlags(hipEvent_t *e, unsigned) { return hipEventCreate(e); }

hipError_t hipEventDestroy(hipEvent_t) { return hipSuccess; }

hipError_t hipEventRecord(hipEvent_t, hipStream_t) { return hipSuccess; }

hipError_t hipEventSynchronize(hipEvent_t) { return hipSuccess; }

hipError_t hipEventElapsedTime(float *ms, hipEvent_t, hipEvent_t) {
  *ms = 1.f;
  return hipSuccess;
}

hipError_t hipModuleLoad(hipModule_t *m, const char *f) {
  *m = (hipModule_t)8;
  return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t *m, const void *d) {
  *m = (hipModule_t)8;
  return hipSuccess;
}

hipError_t hipModuleUnload(hipModule_t) { return hipSuccess; }

hipError_t hipModuleGetFunction(hipFunction_t *f, hipModule_t, const char *n) {
  *f = (hipFunction_t)8;
  return hipSuccess;
}

#define NOP(n)                                                                                     \
  int mock_##n() __asm__(#n);                                                                      \
  int mock_##n() { return 0; }

// Find launches each candidate many times, so the count shows whether it ran.
static struct Launches {
  long count = 0;
  ~Launches() {
    if (count)
      printf("%ld launches\n", count);
  }
} launches;
int mock_launch() __asm__("hipExtModuleLaunchKernel");
int mock_launch() { return launches.count++, 0; }

NOP(hipModuleLaunchCooperativeKernel) NOP(rocblas_destroy_handle) NOP(rocblas_set_stream)
    NOP(rocblas_set_atomics_mode) NOP(rocblas_sgemv) NOP(rocblas_gemm_ex) NOP(rocblas_gemm_ex3)
        NOP(rocblas_gemm_strided_batched_ex) NOP(rocblas_gemm_strided_batched_ex3)
            NOP(rocrand_create_generator) NOP(rocrand_destroy_generator) NOP(rocrand_set_seed)
                NOP(rocrand_set_offset) NOP(rocrand_set_ordering) NOP(rocrand_generate_uniform)
                    NOP(rocrand_generate_uniform_half)
                        NOP(rocrand_generate_uniform_double) int rocblas_create_handle(void **h) {
  *h = (void *)8;
  return 0;
}

int rocblas_get_atomics_mode(void *, int *m) {
  *m = 1;
  return 0;
}
}
