#pragma once

#include <filesystem>
#include <optional>
#include <string>

/// Compiled kernels and tuning results, kept between runs in MEZZO_CACHE_DIR, which defaults to
/// ~/.cache/mezzo. Processes may share it. An entry that is damaged or cannot be written only costs
/// the time to make it again.
namespace mezzo::cuda::disk_cache {

/// Empty if there is nowhere to keep it.
std::filesystem::path root();

std::optional<std::string> load(const std::string& kind, const std::string& key);
void save(const std::string& kind, const std::string& key, const std::string& value);

}  // namespace mezzo::cuda::disk_cache
