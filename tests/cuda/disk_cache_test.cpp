#include "mezzo/cuda/disk_cache.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "mezzo/tests/support.h"

namespace mezzo::testing {
namespace {

namespace fs = std::filesystem;
namespace cache = cuda::disk_cache;

class DiskCache : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const char* chosen = std::getenv(kVariable)) previous_ = chosen;
    setenv(kVariable, folder.c_str(), 1);
  }
  void TearDown() override {
    previous_ ? setenv(kVariable, previous_->c_str(), 1) : unsetenv(kVariable);
    fs::remove_all(folder);
  }

  static constexpr const char* kVariable = "MEZZO_CACHE_DIR";
  const fs::path folder = fs::temp_directory_path() / concat("mezzo-cache-test-", getpid());

 private:
  std::optional<std::string> previous_;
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

TEST_F(DiskCache, CarriesOnWhenItCannotWrite) {
  setenv(kVariable, "/dev/null/cache", 1);
  cache::save("kernels", "key", "value");
  EXPECT_EQ(cache::load("kernels", "key"), std::nullopt);
}

}  // namespace
}  // namespace mezzo::testing
