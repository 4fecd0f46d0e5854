#include "mezzo/cuda/jit/disk_cache.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

namespace fs = std::filesystem;
namespace cache = cuda::disk_cache;

/// Sets an environment variable for a while. Null unsets it.
class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) {
    if (const char* previous = std::getenv(name)) previous_ = previous;
    set(value);
  }
  ~Variable() { set(previous_ ? previous_->c_str() : nullptr); }

 private:
  void set(const char* value) const {
    value != nullptr ? setenv(name_, value, 1) : unsetenv(name_);
  }

  const char* name_;
  std::optional<std::string> previous_;
};

class DiskCache : public ::testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder); }

  static constexpr const char* kVariable = "MEZZO_CACHE_DIR";
  const fs::path folder = fs::temp_directory_path() / concat("mezzo-cache-test-", getpid());
  const Variable variable{kVariable, folder.c_str()};
};

TEST_F(DiskCache, ReturnsWhatWasSaved) {
  const std::string value("with\0nul", 8);
  EXPECT_EQ(cache::load("kernels", "key"), std::nullopt);
  cache::save("kernels", "key", value);
  EXPECT_EQ(cache::load("kernels", "key"), value);
  EXPECT_EQ(cache::load("kernels", "other"), std::nullopt);
}

TEST_F(DiskCache, IgnoresADamagedEntry) {
  cache::save("kernels", "key", "value");
  const fs::path file = fs::directory_iterator(folder / "kernels")->path();
  fs::resize_file(file, fs::file_size(file) - 1);
  EXPECT_EQ(cache::load("kernels", "key"), std::nullopt);
}

TEST_F(DiskCache, NeverDefaultsToTheWorkingDirectory) {
  const Variable chosen(kVariable, nullptr), home("HOME", "/home/me");
  const auto root_with = [](const char* caches) {
    const Variable given("XDG_CACHE_HOME", caches);
    return cache::root();
  };
  EXPECT_EQ(root_with("/caches"), "/caches/mezzo");
  EXPECT_EQ(root_with(""), "/home/me/.cache/mezzo");
  EXPECT_EQ(root_with(nullptr), "/home/me/.cache/mezzo");
}

TEST_F(DiskCache, CarriesOnWhenItCannotWrite) {
  setenv(kVariable, "/dev/null/cache", 1);
  cache::save("kernels", "key", "value");
  EXPECT_EQ(cache::load("kernels", "key"), std::nullopt);
}

}  // namespace
}  // namespace mezzo::testing
