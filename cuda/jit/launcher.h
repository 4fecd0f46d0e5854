#pragma once

#include <bit>
#include <functional>
#include <string>
#include <vector>

#include "mezzo/core/tensor.h"
#include "mezzo/cuda/jit/compiler.h"
#include "mezzo/cuda/jit/fault.h"

namespace mezzo::cuda {

/// A kernel's one parameter: a struct of 8-byte fields, written in order.
class Arguments {
 public:
  Arguments() { words_.reserve(64); }

  template <class... Values>
  Arguments& add(const Values&... values) {
    (add_one(values), ...);
    return *this;
  }
  void resize(size_t words) { words_.resize(words); }
  size_t size() const { return words_.size(); }
  const int64_t* data() const { return words_.data(); }

 private:
  void add_one(const Arguments& more) {
    words_.insert(words_.end(), more.words_.begin(), more.words_.end());
  }
  void add_one(const Tensor& tensor) { add_one(tensor.defined() ? tensor.data() : nullptr); }
  void add_one(const FaultLog& log) { add(log.fault, log.taken); }
  template <class T>
    requires std::is_scalar_v<T>
  void add_one(T value) {
    if constexpr (std::is_integral_v<T>) {
      words_.push_back(static_cast<int64_t>(value));
    } else {
      words_.push_back(std::bit_cast<int64_t>(value));
    }
  }

  std::vector<int64_t> words_;
};

/// Everything that a kernel's source depends on, as bytes: far cheaper to make than the source.
class KernelKey {
 public:
  template <class... Values>
  explicit KernelKey(const char* family, const Values&... values) {
    bytes_.reserve(96);
    add(family, values...);
  }
  template <class... Values>
    requires(std::is_scalar_v<Values> && ...)
  KernelKey& add(Values... values) {
    (bytes_.append(reinterpret_cast<const char*>(&values), sizeof(Values)), ...);
    return *this;
  }
  /// Adds the letters, where `add` takes a pointer's address.
  KernelKey& add_text(std::string_view text) {
    bytes_.append(text);
    return *this;
  }
  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

struct Grid {
  int64_t blocks = 1;
  int threads = 256;
  /// gridDim.y, at most 65,535.
  int64_t layers = 1;
  /// Dynamic shared memory.
  int64_t shared_bytes = 0;
  /// All blocks run at once, so that they may wait for each other. Raises if they do not fit.
  bool cooperative = false;
  /// gridDim.z, blockDim.y and blockDim.z, for users' kernels.
  int blocks_z = 1, threads_y = 1, threads_z = 1;
  /// Whether the kernel begins with `wait_for_earlier_kernels`, as all but users' do.
  bool waits = true;
};

/// What Mezzo's own kernels need of a GPU. Tests stand in for it, to compile them without one.
class Launcher {
 public:
  virtual ~Launcher() = default;

  /// `source` is called only for a key that has not been seen. An empty grid launches nothing.
  virtual void launch(const KernelKey& key, const std::function<KernelSource()>& source, Grid grid,
                      const Arguments& arguments) = 0;
  virtual int multiprocessors() const = 0;
  /// 90 for compute capability 9.0.
  virtual int architecture() const = 0;
  virtual int64_t most_shared_bytes() const = 0;
  virtual FaultLog fault_log() const = 0;

  static constexpr int64_t kTensorMapAlignment = 64;
  /// The TensorMap of cuda/jit/hopper.cuh, for blocks of `rows` rows of a 16-bit matrix.
  virtual Arguments tensor_map(const Tensor& matrix, int64_t rows) const = 0;
  /// For boxes of a 16-bit tensor that take every `steps`-th element. Their rows, along the last
  /// dimension, have 64 or 128 bytes.
  virtual Arguments box_map(const Tensor& x, const Shape& box, const Shape& steps) const = 0;

  static constexpr int64_t kCounters = 4096;
  /// Zeros through which the next kernel's blocks can meet. It must leave them zero.
  virtual unsigned* counters() = 0;
};

/// The name of an element type in kernel source.
inline std::string source_type(DType dtype) {
  return concat("type::", dtype == kBool ? "boolean" : name_of(dtype));
}

inline std::string include(const char* header) { return concat("#include \"", header, "\"\n"); }

}  // namespace mezzo::cuda
