// LD_PRELOAD: every compile that MIOpen asks for fails, so a run that succeeds took each kernel from
// a cache.
extern "C" int hiprtcCompileProgram() { return 6; } // HIPRTC_ERROR_COMPILATION
extern "C" int amd_comgr_do_action() { return 1; }  // AMD_COMGR_STATUS_ERROR
