#include "mezzo/cuda/jit/disk_cache.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <thread>

#include "mezzo/core/error.h"

namespace mezzo::cuda::disk_cache {
namespace {

namespace fs = std::filesystem;

std::string digest(const std::string& text) {
  return concat(std::hex, std::hash<std::string>()(text));
}

/// A file starts with its whole key, against collisions, and a digest of the value, against damage.
std::string file_contents(const std::string& key, const std::string& value) {
  return key + '\0' + digest(value) + '\0' + value;
}

}  // namespace

fs::path root() {
  if (const char* chosen = std::getenv("MEZZO_CACHE_DIR")) return chosen;
  // As the XDG specification says, one that is empty or relative counts as unset.
  if (const char* caches = std::getenv("XDG_CACHE_HOME"); caches != nullptr && *caches == '/')
    return fs::path(caches) / "mezzo";
  if (const char* home = std::getenv("HOME")) return fs::path(home) / ".cache" / "mezzo";
  return {};
}

std::optional<std::string> load(const std::string& kind, const std::string& key) {
  if (root().empty()) return std::nullopt;
  const std::ifstream file(root() / kind / digest(key), std::ios::binary);
  const std::string contents = concat(file.rdbuf());
  const size_t separator = contents.find('\0', key.size() + 1);
  if (separator == std::string::npos) return std::nullopt;
  std::string value = contents.substr(separator + 1);
  if (contents != file_contents(key, value)) return std::nullopt;
  return value;
}

void save(const std::string& kind, const std::string& key, const std::string& value) {
  if (root().empty()) return;
  const fs::path path = root() / kind / digest(key);
  const fs::path draft = concat(path.string(), '.', getpid(), '.', std::this_thread::get_id());
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  std::ofstream(draft, std::ios::binary) << file_contents(key, value);
  fs::rename(draft, path, ignored);
}

}  // namespace mezzo::cuda::disk_cache
