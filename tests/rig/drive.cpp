// Drives libMIOpen through its public C API. Reads one operation per line from stdin:
//   conv TYPE find|immed N C H W K R PAD STRIDE GROUPS DIRS [nhwc]   (DIRS: 1 fwd, 2 bwd, 4 wrw)
//   bn|activ|pool|softmax|tensor|reduce|layernorm TYPE N C H W       (TYPE: fp32 fp16 bf16)
#include <chrono>
#include <iostream>
#include <sstream>
#include <vector>
#define __HIP_PLATFORM_AMD__ 1
#define MIOPEN_BETA_API 1
#include <miopen/miopen.h>
static miopenHandle_t handle;
static void *A, *B, *C, *D, *P, *workspace;
static int failed_calls;
static float one = 1, zero = 0;
#define CHECK(x)                                                                                   \
  do {                                                                                             \
    if (int status = (x)) {                                                                        \
      failed_calls++;                                                                              \
      printf("  status %d from %.44s\n", status, #x);                                              \
    }                                                                                              \
  } while (0)
using Tensor = miopenTensorDescriptor_t;

static Tensor tensor(miopenDataType_t type, std::vector<int> d, bool nhwc = false) {
  Tensor r;
  miopenCreateTensorDescriptor(&r);
  if (nhwc) {
    int s[4] = {d[1] * d[2] * d[3], 1, d[1] * d[3], d[1]};
    miopenSetTensorDescriptor(r, type, 4, d.data(), s);
  } else
    miopenSetTensorDescriptor(r, type, d.size(), d.data(), nullptr);
  return r;
}

static void conv(miopenDataType_t type, std::istream &in) {
  std::string mode, layout;
  int n, c, height, width, k, r, p, s, g, dirs;
  in >> mode >> n >> c >> height >> width >> k >> r >> p >> s >> g >> dirs >> layout;
  bool is_nhwc = layout == "nhwc";
  miopenConvolutionDescriptor_t convolution;
  miopenCreateConvolutionDescriptor(&convolution);
  miopenInitConvolutionDescriptor(convolution, miopenConvolution, p, p, s, s, 1, 1);
  miopenSetConvolutionGroupCount(convolution, g);
  Tensor x = tensor(type, {n, c, height, width}, is_nhwc),
         w = tensor(type, {k, c / g, r, r}, is_nhwc),
         y = tensor(type, {n, k, (height + 2 * p - r) / s + 1, (width + 2 * p - r) / s + 1},
                    is_nhwc);
  size_t workspace_size = 0, count = 0;
  int got = 0;
  miopenConvAlgoPerf_t best{};
  miopenConvSolution_t solution{};
  if (mode == "find") {
    if (dirs & 1) {
      CHECK(
          miopenConvolutionForwardGetWorkSpaceSize(handle, w, x, convolution, y, &workspace_size));
      CHECK(miopenFindConvolutionForwardAlgorithm(handle, x, A, w, B, convolution, y, C, 1, &got,
                                                  &best, workspace, workspace_size, false));
      CHECK(miopenConvolutionForward(handle, &one, x, A, w, B, convolution, best.fwd_algo, &zero, y,
                                     C, workspace, workspace_size));
    }
    if (dirs & 2) {
      CHECK(miopenConvolutionBackwardDataGetWorkSpaceSize(handle, y, w, convolution, x,
                                                          &workspace_size));
      CHECK(miopenFindConvolutionBackwardDataAlgorithm(
          handle, y, C, w, B, convolution, x, A, 1, &got, &best, workspace, workspace_size, false));
      CHECK(miopenConvolutionBackwardData(handle, &one, y, C, w, B, convolution, best.bwd_data_algo,
                                          &zero, x, A, workspace, workspace_size));
    }
    if (dirs & 4) {
      CHECK(miopenConvolutionBackwardWeightsGetWorkSpaceSize(handle, y, x, convolution, w,
                                                             &workspace_size));
      CHECK(miopenFindConvolutionBackwardWeightsAlgorithm(
          handle, y, C, x, A, convolution, w, B, 1, &got, &best, workspace, workspace_size, false));
      CHECK(miopenConvolutionBackwardWeights(handle, &one, y, C, x, A, convolution,
                                             best.bwd_weights_algo, &zero, w, B, workspace,
                                             workspace_size));
    }
  } else {
    if (dirs & 1) {
      CHECK(
          miopenConvolutionForwardGetSolution(handle, w, x, convolution, y, 1, &count, &solution));
      CHECK(miopenConvolutionForwardImmediate(handle, w, B, x, A, convolution, y, C, workspace,
                                              solution.workspace_size, solution.solution_id));
    }
    if (dirs & 2) {
      CHECK(miopenConvolutionBackwardDataGetSolution(handle, y, w, convolution, x, 1, &count,
                                                     &solution));
      CHECK(miopenConvolutionBackwardDataImmediate(handle, y, C, w, B, convolution, x, A, workspace,
                                                   solution.workspace_size, solution.solution_id));
    }
    if (dirs & 4) {
      CHECK(miopenConvolutionBackwardWeightsGetSolution(handle, y, x, convolution, w, 1, &count,
                                                        &solution));
      CHECK(miopenConvolutionBackwardWeightsImmediate(handle, y, C, x, A, convolution, w, B,
                                                      workspace, solution.workspace_size,
                                                      solution.solution_id));
    }
  }
}

static void other(const std::string &op, miopenDataType_t type, std::istream &in) {
  int n, c, height, width;
  in >> n >> c >> height >> width;
  Tensor x = tensor(type, {n, c, height, width});
  if (op == "bn") {
    Tensor b = tensor(miopenFloat, {1, c, 1, 1});
    CHECK(miopenBatchNormalizationForwardTraining(handle, miopenBNSpatial, &one, &zero, x, A, x, B,
                                                  b, P, P, .1, P, P, 1e-5, P, P));
    CHECK(miopenBatchNormalizationBackward(handle, miopenBNSpatial, &one, &zero, &one, &zero, x, A,
                                           x, B, x, C, b, P, P, P, 1e-5, P, P));
    CHECK(miopenBatchNormalizationForwardInference(handle, miopenBNSpatial, &one, &zero, x, A, x, B,
                                                   b, P, P, P, P, 1e-5));
  } else if (op == "activ") {
    miopenActivationDescriptor_t a;
    miopenCreateActivationDescriptor(&a);
    miopenSetActivationDescriptor(a, miopenActivationRELU, 0, 0, 0);
    CHECK(miopenActivationForward(handle, a, &one, x, A, &zero, x, B));
    CHECK(miopenActivationBackward(handle, a, &one, x, A, x, B, x, C, &zero, x, D));
  } else if (op == "pool") {
    miopenPoolingDescriptor_t p;
    miopenCreatePoolingDescriptor(&p);
    miopenSet2dPoolingDescriptor(p, miopenPoolingMax, 3, 3, 1, 1, 2, 2);
    Tensor y = tensor(type, {n, c, (height - 1) / 2 + 1, (width - 1) / 2 + 1});
    size_t workspace_size;
    miopenPoolingGetWorkSpaceSizeV2(p, y, &workspace_size);
    CHECK(
        miopenPoolingForward(handle, p, &one, x, A, &zero, y, B, true, workspace, workspace_size));
    CHECK(miopenPoolingBackward(handle, p, &one, y, B, y, C, x, A, &zero, x, D, workspace));
  } else if (op == "softmax") {
    CHECK(miopenSoftmaxForward(handle, &one, x, A, &zero, x, B));
    CHECK(miopenSoftmaxBackward(handle, &one, x, A, x, B, &zero, x, C));
  } else if (op == "tensor") {
    Tensor b = tensor(type, {1, c, 1, 1});
    CHECK(miopenOpTensor(handle, miopenTensorOpAdd, &one, x, A, &one, b, B, &zero, x, C));
    CHECK(miopenSetTensor(handle, x, A, &zero));
    CHECK(miopenScaleTensor(handle, x, A, &one));
  } else if (op == "reduce") {
    miopenReduceTensorDescriptor_t r;
    miopenCreateReduceTensorDescriptor(&r);
    miopenSetReduceTensorDescriptor(r, MIOPEN_REDUCE_TENSOR_ADD, miopenFloat,
                                    MIOPEN_NOT_PROPAGATE_NAN, MIOPEN_REDUCE_TENSOR_NO_INDICES,
                                    MIOPEN_32BIT_INDICES);
    Tensor y = tensor(type, {n, c, 1, 1});
    size_t workspace_size;
    CHECK(miopenGetReductionWorkspaceSize(handle, r, x, y, &workspace_size));
    CHECK(miopenReduceTensor(handle, r, nullptr, 0, workspace, workspace_size, &one, x, A, &zero, y,
                             B));
  } else if (op == "layernorm") {
    Tensor w = tensor(type, {width}), m = tensor(type, {n, c, height});
    CHECK(miopenLayerNormForward(handle, MIOPEN_WEIGHT_BIAS, x, A, w, B, w, C, 1e-5, 3, x, D, m, P,
                                 m, P));
  } else {
    failed_calls++;
    printf("  unknown op\n");
  }
}

int main() {
  setvbuf(stdout, 0, _IOLBF, 0);
  if (miopenCreate(&handle))
    return puts("miopenCreate failed"), 2;
  for (void **p : {&A, &B, &C, &D, &P, &workspace})
    if (hipMalloc(p, 8ull << 30))
      return 2;
  auto now = [] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
  };
  double t0 = now();
  for (std::string line; getline(std::cin, line);) {
    std::istringstream in(line);
    std::string op, type_name;
    if (!(in >> op >> type_name) || op[0] == '#')
      continue;
    auto type = type_name == "fp16"   ? miopenHalf
                : type_name == "bf16" ? miopenBFloat16
                                      : miopenFloat;
    double a = now();
    op == "conv" ? conv(type, in) : other(op, type, in);
    printf("%8.3fs %s\n", now() - a, line.c_str());
  }
  printf("total %.3fs, %d failed calls\n", now() - t0, failed_calls);
  miopenDestroy(handle);
  return failed_calls != 0;
}
