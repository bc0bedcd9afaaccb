// For gfx90a: each thread of one block stores its own index.
.include "kernel.inc"

begin_kernel iota
  s_load_dwordx2 s[2:3], s[0:1], 0
  v_lshlrev_b32 v1, 2, v0
  s_waitcnt lgkmcnt(0)
  global_store_dword v1, v0, s[2:3]
  s_endpgm

describe_kernel iota
