// For gfx90a: each thread of one block flips the sign of one float.
.include "kernel.inc"

begin_kernel negate
  s_load_dwordx2 s[2:3], s[0:1], 0
  v_lshlrev_b32 v1, 2, v0
  s_waitcnt lgkmcnt(0)
  global_load_dword v2, v1, s[2:3]
  s_waitcnt vmcnt(0)
  v_xor_b32 v2, 0x80000000, v2
  global_store_dword v1, v2, s[2:3]
  s_endpgm

describe_kernel negate
