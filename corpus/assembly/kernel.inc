// The descriptor and the metadata of a gfx90a kernel whose one argument is a pointer.
.macro describe_kernel name
  .rodata
  .p2align 6
  .amdhsa_kernel \name
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_kernarg_size 8
    .amdhsa_next_free_vgpr 4
    .amdhsa_next_free_sgpr 4
    .amdhsa_accum_offset 4
  .end_amdhsa_kernel

  .amdgpu_metadata
amdhsa.version: [1, 1]
amdhsa.kernels:
  - .name: \name
    .symbol: \name\().kd
    .args: [{.size: 8, .offset: 0, .value_kind: global_buffer, .address_space: global}]
    .kernarg_segment_size: 8
    .kernarg_segment_align: 8
    .group_segment_fixed_size: 0
    .private_segment_fixed_size: 0
    .max_flat_workgroup_size: 256
    .wavefront_size: 64
    .sgpr_count: 4
    .vgpr_count: 4
  .end_amdgpu_metadata
.endm

.macro begin_kernel name
  .text
  .globl \name
  .p2align 8
  .type \name, @function
\name:
.endm
