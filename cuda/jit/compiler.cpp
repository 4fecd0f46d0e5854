#include "mezzo/cuda/jit/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <memory>
#include <set>
#include <vector>

#include "mezzo/core/error.h"
#include "mezzo/core/origin.h"
#include "mezzo/cuda/jit/disk_cache.h"
#include "mezzo/cuda/runtime/check.h"
#include "mezzo/cuda/runtime/emulation.h"

namespace mezzo::cuda {
namespace {

void check_nvrtc(nvrtcResult status) {
  MEZZO_CHECK(status == NVRTC_SUCCESS, "NVRTC failed: ", nvrtcGetErrorString(status));
}

/// Adds the headers that `code` includes, so that editing one kernel recompiles no other.
void collect_includes(std::string_view code, std::set<std::string_view>& texts) {
  for (const EmbeddedHeader& header : embedded_headers()) {
    const bool included = code.find(concat("#include \"", header.name, '"')) != std::string::npos;
    if (included && texts.insert(header.text).second) collect_includes(header.text, texts);
  }
}

std::string nvrtc_version() {
  int major = 0, minor = 0;
  check_nvrtc(nvrtcVersion(&major, &minor));
  return concat(major, '.', minor);
}

size_t digest_of(std::span<const EmbeddedHeader> headers) {
  std::string all;
  for (const EmbeddedHeader& header : headers) all += header.text;
  return std::hash<std::string>()(all);
}

bool includes_cub(const std::set<std::string_view>& headers) {
  return std::ranges::any_of(headers, [](std::string_view text) {
    return text.find("#include <cub/") != std::string::npos;
  });
}

std::string cache_key(const KernelSource& source, const std::string& target,
                      const std::set<std::string_view>& headers) {
  std::string key = nvrtc_version() + target;
  for (std::string_view text : headers) key += concat(' ', std::hash<std::string_view>()(text));
  if (includes_cub(headers)) {
    static const size_t cub = digest_of(embedded_cub());
    key += concat(' ', cub);
  }
  return concat(key, '\n', source.name, '\n', source.code);
}

/// Machine code, or for a GPU that is later than this NVRTC, PTX that its driver finishes.
std::string target_for(int architecture) {
  // 8.6 has no instruction that 8.0 lacks, so the two share their kernels.
  if (architecture_is_lowered()) return concat("compute_", architecture == 86 ? 80 : architecture);
  int count = 0;
  check_nvrtc(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check_nvrtc(nvrtcGetSupportedArchs(known.data()));
  const int nearest = *std::prev(std::ranges::upper_bound(known, architecture));
  if (nearest != architecture) return concat("compute_", nearest);
  // The suffix allows Hopper's own instructions, such as wgmma.
  return concat("sm_", architecture, architecture == 90 ? "a" : "");
}

CompiledKernel run_nvrtc(const KernelSource& source, const std::string& target, bool with_cub) {
  std::vector<const char*> names, texts;
  const auto offer = [&](const EmbeddedHeader& header) {
    names.push_back(header.name);
    texts.push_back(header.text);
  };
  std::ranges::for_each(embedded_headers(), offer);
  if (with_cub) std::ranges::for_each(embedded_cub(), offer);
  nvrtcProgram program = nullptr;
  check_nvrtc(nvrtcCreateProgram(&program, source.code.c_str(), "mezzo.cu",
                                 static_cast<int>(names.size()), texts.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, Destroyer<nvrtcDestroyProgram>> owner(&program);
  check_nvrtc(nvrtcAddNameExpression(program, source.name.c_str()));

  const std::array options = {target.c_str(), "--std=c++20", "--device-as-default-execution-space"};
  size_t size = 0;
  if (nvrtcCompileProgram(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    check_nvrtc(nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    check_nvrtc(nvrtcGetProgramLog(program, log.data()));
    fail("NVRTC failed to compile ", source.name, ":\n", log.c_str(), '\n', source.code);
  }
  const char* symbol = nullptr;
  check_nvrtc(nvrtcGetLoweredName(program, source.name.c_str(), &symbol));
  const bool is_ptx = target.find("compute_") != std::string::npos;
  check_nvrtc((is_ptx ? nvrtcGetPTXSize : nvrtcGetCUBINSize)(program, &size));
  CompiledKernel kernel{symbol, std::string(size, '\0')};
  check_nvrtc((is_ptx ? nvrtcGetPTX : nvrtcGetCUBIN)(program, kernel.binary.data()));
  return kernel;
}

}  // namespace

const std::string& kernels_version() {
  static const std::string version = concat(nvrtc_version(), ' ', digest_of(embedded_headers()));
  return version;
}

CompiledKernel compile(const KernelSource& source, int architecture) {
  const ActivityScope activity(Activity::kPreparing, "compile a kernel");
  const std::string target = "--gpu-architecture=" + target_for(architecture);
  std::set<std::string_view> headers;
  collect_includes(source.code, headers);
  const std::string key = cache_key(source, target, headers);
  if (const std::optional<std::string> saved = disk_cache::load("kernels", key)) {
    const size_t separator = saved->find('\n');
    return {saved->substr(0, separator), saved->substr(separator + 1)};
  }
  CompiledKernel kernel = run_nvrtc(source, target, includes_cub(headers));
  disk_cache::save("kernels", key, kernel.symbol + '\n' + kernel.binary);
  return kernel;
}

}  // namespace mezzo::cuda
