// Element-wise activations, which call the device's math library.
kernel void gelu(global float4 *values) {
  const float4 x = values[get_global_id(0)];
  values[get_global_id(0)] = 0.5f * x * (1.0f + erf(x * M_SQRT1_2_F));
}

kernel void softplus(global float *values) {
  const float x = values[get_global_id(0)];
  values[get_global_id(0)] = fmax(x, 0.0f) + log1p(exp(-fabs(x)));
}
