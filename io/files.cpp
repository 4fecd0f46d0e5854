#include "mezzo/io/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <random>

namespace mezzo::io {
namespace {

namespace fs = std::filesystem;

/// Makes a system call, again if a signal interrupts it.
template <class Call>
auto checked(const fs::path& blamed, const Call& call) {
  while (true) {
    const auto result = call();
    if (result >= 0) return result;
    if (errno != EINTR) throw FileError(errno, blamed);
  }
}

class File {
 public:
  /// Errors name `blamed`, since a user has never heard of a temporary file.
  File(const fs::path& path, int flags, fs::path blamed)
      : blamed_(std::move(blamed)),
        descriptor_(checked(blamed_, [&] { return open(path.c_str(), flags | O_CLOEXEC, 0666); })) {
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(descriptor_); }

  int descriptor() const { return descriptor_; }

  size_t read(std::span<std::byte> buffer) const {
    return checked(blamed_, [&] { return ::read(descriptor_, buffer.data(), buffer.size()); });
  }

  void seek(int64_t position) const {
    checked(blamed_, [&] { return lseek(descriptor_, position, SEEK_SET); });
  }

  Sink sink() const {
    return [this](std::span<const std::byte> rest) {
      while (!rest.empty()) {
        rest = rest.subspan(
            checked(blamed_, [&] { return write(descriptor_, rest.data(), rest.size()); }));
      }
    };
  }

 private:
  fs::path blamed_;
  int descriptor_;
};

/// Makes a rename last. Not every file system can, and the file is whole either way.
void try_to_sync_folder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

FileError::FileError(int code, const fs::path& path)
    : Error(concat(path, ": ", std::generic_category().message(code))), code(code), path(path) {}

Source open_file(const fs::path& path) {
  const auto file = std::make_shared<File>(path, O_RDONLY, path);
  struct stat status{};
  checked(path, [&] { return fstat(file->descriptor(), &status); });
  if (!S_ISREG(status.st_mode)) throw FileError(S_ISDIR(status.st_mode) ? EISDIR : ESPIPE, path);
  return {concat(path), status.st_size,
          [file](std::span<std::byte> buffer) { return file->read(buffer); },
          [file](int64_t position) { file->seek(position); }};
}

Source open_memory(std::span<const std::byte> bytes) {
  const auto rest = std::make_shared<std::span<const std::byte>>(bytes);
  const auto read = [rest](std::span<std::byte> buffer) {
    const size_t count = std::min(rest->size(), buffer.size());
    std::copy_n(rest->begin(), count, buffer.begin());
    *rest = rest->subspan(count);
    return count;
  };
  return {"the buffer", std::ssize(bytes), read,
          [rest, bytes](int64_t position) { *rest = bytes.subspan(position); }};
}

void write_atomically(const fs::path& path, const std::function<void(const Sink&)>& produce) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    // A pipe or a device has no contents to protect, and must not be replaced.
    produce(File(path, O_WRONLY, path).sink());
    return;
  }
  // A link keeps pointing to its file, and a file that is write-protected stays so.
  const fs::path target = exists ? fs::canonical(path) : path;
  if (exists) checked(path, [&] { return access(target.c_str(), W_OK); });
  const fs::path folder = target.has_parent_path() ? target.parent_path() : ".";
  std::random_device random;
  const fs::path temporary = folder / concat(".mezzo-", std::hex, random(), random(), ".tmp");
  const File file(temporary, O_WRONLY | O_CREAT | O_EXCL, path);
  try {
    if (exists) fchmod(file.descriptor(), old.st_mode & ACCESSPERMS);
    produce(file.sink());
    checked(path, [&] { return fsync(file.descriptor()); });
    checked(path, [&] { return rename(temporary.c_str(), target.c_str()); });
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
  try_to_sync_folder(folder);
}

}  // namespace mezzo::io
