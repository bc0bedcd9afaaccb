// Direct 2-D convolution with groups, strides, padding and dilation: forward, and the gradients of
// the input and of the weights. Tensors are NCHW and weights KCYX. One thread computes one element.
// Written for hiprtc, so it includes nothing.

struct Problem {
  int batch, groups;
  int channels, height, width;           // input, channels per group
  int filters, out_height, out_width;    // output, filters per group
  int filter_height, filter_width;
  int stride_y, stride_x, pad_y, pad_x, dilation_y, dilation_x;
};

// The upper half of a float, rounded to nearest even.
struct BFloat16 {
  unsigned short bits;

  __device__ explicit BFloat16(float value) {
    const unsigned word = __float_as_uint(value);
    const unsigned rounding = 0x7fff + (word >> 16 & 1);
    bits = value != value ? word >> 16 | 0x40 : (word + rounding) >> 16;
  }
  __device__ explicit operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

// An element's place in a tensor of shape [outer][groups][channels][height][width].
struct Index {
  int outer, group, channel, y, x;
};

struct Shape {
  int outer, groups, channels, height, width;

  __device__ size_t size() const { return size_t(outer) * groups * channels * height * width; }

  __device__ size_t offset(Index at) const {
    const size_t plane = (size_t(at.outer) * groups + at.group) * channels + at.channel;
    return (plane * height + at.y) * width + at.x;
  }

  __device__ Index index(size_t offset) const {
    Index at;
    at.x = offset % width, offset /= width;
    at.y = offset % height, offset /= height;
    at.channel = offset % channels, offset /= channels;
    at.group = offset % groups;
    at.outer = offset / groups;
    return at;
  }

  __device__ bool holds(int y, int x) const { return y >= 0 && y < height && x >= 0 && x < width; }
};

__device__ inline Shape input_shape(const Problem &p) {
  return {p.batch, p.groups, p.channels, p.height, p.width};
}

__device__ inline Shape output_shape(const Problem &p) {
  return {p.batch, p.groups, p.filters, p.out_height, p.out_width};
}

// Indexed as {group, filter, channel, y, x}.
__device__ inline Shape weight_shape(const Problem &p) {
  return {p.groups, p.filters, p.channels, p.filter_height, p.filter_width};
}

template <class T, class Element> __device__ void fill(T *tensor, Shape shape, Element element) {
  const size_t threads = size_t(gridDim.x) * blockDim.x;
  for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < shape.size(); i += threads)
    tensor[i] = T(element(shape.index(i)));
}

template <class Sum, class In, class Out>
__device__ void forward(const Problem &p, const In *input, const In *weights, Out *output) {
  const Shape in = input_shape(p), filter = weight_shape(p);
  fill(output, output_shape(p), [&](Index at) {
    Sum sum = 0;
    for (int c = 0; c < p.channels; ++c)
      for (int r = 0; r < p.filter_height; ++r)
        for (int s = 0; s < p.filter_width; ++s) {
          const int y = at.y * p.stride_y - p.pad_y + r * p.dilation_y;
          const int x = at.x * p.stride_x - p.pad_x + s * p.dilation_x;
          if (!in.holds(y, x)) continue;
          sum += Sum(input[in.offset({at.outer, at.group, c, y, x})]) *
                 Sum(weights[filter.offset({at.group, at.channel, c, r, s})]);
        }
    return sum;
  });
}

template <class Sum, class T>
__device__ void backward_data(const Problem &p, const T *d_output, const T *weights, T *d_input) {
  const Shape out = output_shape(p), filter = weight_shape(p);
  fill(d_input, input_shape(p), [&](Index at) {
    Sum sum = 0;
    for (int k = 0; k < p.filters; ++k)
      for (int r = 0; r < p.filter_height; ++r)
        for (int s = 0; s < p.filter_width; ++s) {
          const int reach_y = at.y + p.pad_y - r * p.dilation_y;
          const int reach_x = at.x + p.pad_x - s * p.dilation_x;
          if (reach_y % p.stride_y || reach_x % p.stride_x) continue;
          const int y = reach_y / p.stride_y, x = reach_x / p.stride_x;
          if (!out.holds(y, x)) continue;
          sum += Sum(d_output[out.offset({at.outer, at.group, k, y, x})]) *
                 Sum(weights[filter.offset({at.group, k, at.channel, r, s})]);
        }
    return sum;
  });
}

template <class Sum, class T>
__device__ void backward_weights(const Problem &p, const T *input, const T *d_output, T *d_weights) {
  const Shape in = input_shape(p), out = output_shape(p);
  fill(d_weights, weight_shape(p), [&](Index at) {
    const int group = at.outer, filter = at.group;
    Sum sum = 0;
    for (int n = 0; n < p.batch; ++n)
      for (int out_y = 0; out_y < p.out_height; ++out_y)
        for (int out_x = 0; out_x < p.out_width; ++out_x) {
          const int y = out_y * p.stride_y - p.pad_y + at.y * p.dilation_y;
          const int x = out_x * p.stride_x - p.pad_x + at.x * p.dilation_x;
          if (!in.holds(y, x)) continue;
          sum += Sum(input[in.offset({n, group, at.channel, y, x})]) *
                 Sum(d_output[out.offset({n, group, filter, out_y, out_x})]);
        }
    return sum;
  });
}

#define KERNEL(name, pass, Sum, In, Out)                                                           \
  extern "C" __global__ void __launch_bounds__(256)                                                \
      name(Problem p, const In *__restrict__ a, const In *__restrict__ b, Out *__restrict__ c) {   \
    pass<Sum>(p, a, b, c);                                                                         \
  }

#define ALL_PASSES(suffix, Sum, T)                                                                 \
  KERNEL(naive_conv_fwd_##suffix, forward, Sum, T, T)                                              \
  KERNEL(naive_conv_bwd_##suffix, backward_data, Sum, T, T)                                        \
  KERNEL(naive_conv_wrw_##suffix, backward_weights, Sum, T, T)

ALL_PASSES(fp64, double, double)
ALL_PASSES(fp32, float, float)
ALL_PASSES(fp16, float, _Float16)
ALL_PASSES(bf16, float, BFloat16)
KERNEL(naive_conv_fwd_int8, forward, int, signed char, int)
