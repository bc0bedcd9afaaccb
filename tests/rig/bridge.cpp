// Debian's libMIOpen 6.4.3 is built without comgr/hiprtc, and its shell-out JIT does not work here.
// This preload replaces that one step with real hiprtc/comgr calls. Solver choice,
// option strings, embedded sources and all database code remain the real library's.
#include <algorithm>
#include <filesystem>
#include <functional>
#include <iterator>
#include <mutex>
#include <sstream>
#include <vector>
#define __HIP_PLATFORM_AMD__ 1
#include <amd_comgr/amd_comgr.h>
#include <hip/hiprtc.h>
namespace fs = std::filesystem;
using Words = std::vector<std::string>;
using Bytes = std::vector<char>;

namespace miopen {
std::string_view GetKernelInc(const fs::path &);
const std::vector<std::reference_wrapper<const fs::path>> &GetKernelIncList();

struct HIPOCProgram {
  void *impl;
  void *refcount;
  void AttachBinary(Bytes);
};

struct HIPOCProgramImpl {
  void BuildCodeObjectInFile(std::string &, std::string_view, const fs::path &);
};
} // namespace miopen

static Words words(const std::string &s) {
  std::istringstream i(s);
  return {std::istream_iterator<std::string>(i), {}};
}

static Words operator+(Words a, const Words &b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

static std::vector<const char *> pointers(const Words &v) {
  std::vector<const char *> r;
  for (auto &s : v)
    r.push_back(s.c_str());
  return r;
}

static Bytes first(amd_comgr_data_set_t s, amd_comgr_data_kind_t k) {
  amd_comgr_data_t data;
  size_t size = 0;
  if (amd_comgr_action_data_get_data(s, k, 0, &data))
    return {};
  amd_comgr_get_data(data, &size, nullptr);
  Bytes bytes(size);
  if (size)
    amd_comgr_get_data(data, &size, bytes.data());
  return bytes;
}

static Bytes via_comgr(const std::string &name, std::string_view src, const std::string &isa,
                       bool is_opencl,
                       std::vector<std::pair<amd_comgr_action_kind_t, Words>> steps) {
  amd_comgr_data_t data;
  amd_comgr_data_set_t current, next;
  amd_comgr_action_info_t info;
  amd_comgr_create_data(AMD_COMGR_DATA_KIND_SOURCE, &data);
  amd_comgr_set_data_name(data, name.c_str());
  amd_comgr_set_data(data, src.size(), src.data());
  amd_comgr_create_data_set(&current);
  amd_comgr_data_set_add(current, data);
  amd_comgr_create_action_info(&info);
  if (is_opencl)
    amd_comgr_action_info_set_language(info, AMD_COMGR_LANGUAGE_OPENCL_2_0);
  amd_comgr_action_info_set_isa_name(info, ("amdgcn-amd-amdhsa--" + isa).c_str());
  amd_comgr_action_info_set_logging(info, true);
  for (auto &[kind, options] : steps) {
    auto p = pointers(options);
    amd_comgr_action_info_set_option_list(info, p.data(), p.size());
    amd_comgr_create_data_set(&next);
    if (amd_comgr_do_action(kind, info, current, next)) {
      auto log = first(next, AMD_COMGR_DATA_KIND_LOG);
      fprintf(stderr, "bridge: %s action %d failed: %.*s\n", name.c_str(), kind,
              (int)std::min<size_t>(log.size(), 1500), log.data());
      return {};
    }
    amd_comgr_destroy_data_set(current);
    current = next;
  }
  return first(current, AMD_COMGR_DATA_KIND_EXECUTABLE);
}

static Bytes build(const fs::path &file, std::string_view src, const std::string &params) {
  std::string target = getenv("MOCK_ARCH"), processor = target.substr(0, target.find(':')),
              name = file.string();
  std::string xnack =
      target.find(":xnack") == std::string::npos ? "" : target.substr(target.find(":xnack"), 7);
  Words options = words(params);
  std::erase_if(options, [](auto &s) { return s.starts_with("-mcpu="); });
  const auto LINK = AMD_COMGR_ACTION_LINK_RELOCATABLE_TO_EXECUTABLE;
  if (file.extension() == ".cl") {
    options = options + words("-cl-std=CL2.0 -cl-kernel-arg-info -D__IMAGE_SUPPORT__=1 "
                              "-D__OPENCL_VERSION__=200 -mllvm -amdgpu-early-inline-all -mllvm "
                              "-amdgpu-prelink -O3 -mllvm -amdgpu-internalize-symbols");
    return via_comgr(name, src, processor + xnack, true,
                     {{AMD_COMGR_ACTION_ADD_PRECOMPILED_HEADERS, options},
                      {AMD_COMGR_ACTION_COMPILE_SOURCE_WITH_DEVICE_LIBS_TO_BC, options},
                      {AMD_COMGR_ACTION_CODEGEN_BC_TO_RELOCATABLE, options},
                      {LINK, {}}});
  }
  options.push_back("-D__HIP_PLATFORM_AMD__=1");
  if (processor == "gfx908")
    options.push_back("-DCK_AMD_BUFFER_ATOMIC_FADD_RETURNS_FLOAT=1");
  options =
      options + words("-DHIP_PACKAGE_VERSION_FLAT=6004043484 -DMIOPEN_DONT_USE_HIP_RUNTIME_HEADERS "
                      "-fno-gpu-rdc -O3 -fno-offload-uniform-block");
  if (params.find("-std=") == std::string::npos)
    options.push_back("-std=c++17");
  options.push_back("--offload-arch=" +
                    target); // MIOpen itself passes no target: hiprtc asks the HIP runtime
  Words names;
  std::vector<const char *> texts;
  for (auto &header : miopen::GetKernelIncList()) {
    names.push_back(header.get().string());
    texts.push_back(miopen::GetKernelInc(header).data());
  }
  hiprtcProgram p;
  auto name_pointers = pointers(names), option_pointers = pointers(options);
  size_t size = 0;
  Bytes bytes;
  if (hiprtcCreateProgram(&p, std::string(src).c_str(), name.c_str(), name_pointers.size(),
                          texts.data(), name_pointers.data()))
    return {};
  if (hiprtcCompileProgram(p, option_pointers.size(), option_pointers.data())) {
    hiprtcGetProgramLogSize(p, &size);
    std::string log(size + 1, 0);
    hiprtcGetProgramLog(p, log.data());
    fprintf(stderr, "bridge: %s failed: %.1500s\n", name.c_str(), log.c_str());
  } else {
    hiprtcGetCodeSize(p, &size);
    bytes.resize(size);
    hiprtcGetCode(p, bytes.data());
  }
  hiprtcDestroyProgram(&p);
  return bytes;
}

void miopen::HIPOCProgramImpl::BuildCodeObjectInFile(std::string &params, std::string_view src,
                                                     const fs::path &file) {
  static std::mutex m;
  std::lock_guard lock(m); // comgr builds of MIOpen also compile one at a time
  Bytes bytes = build(file, src, params);
  if (bytes.empty())
    throw std::runtime_error("bridge: build failed: " + file.string());
  HIPOCProgram{this, nullptr}.AttachBinary(std::move(bytes));
}
