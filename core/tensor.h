#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "mezzo/core/dtype.h"
#include "mezzo/core/error.h"
#include "mezzo/core/op_names.h"
#include "mezzo/core/scalar.h"
#include "mezzo/core/shape.h"
#include "mezzo/core/storage.h"
#include "mezzo/core/tensor_options.h"

namespace mezzo {

namespace autograd {
struct History;
}
namespace indexing {
class TensorIndex;
}
template <class T, int kRank>
class Accessor;
enum class MemoryFormat : uint8_t;
struct HalfCopy;
struct NominalLayout;
struct Operand;
struct TensorImpl;

/// Where a tensor's elements lie in its storage. Strides and offset count elements.
struct Layout {
  Shape shape;
  Shape strides;
  int64_t offset = 0;

  bool is_contiguous() const;
  /// Whether the elements fill a range of memory, each once, in any order.
  bool is_dense() const;
  /// Whether broadcasting makes several elements share one address.
  bool repeats_elements() const;
  /// Whether elements may share an address in another way, as those of sliding windows do.
  bool may_overlap() const;
  /// The distance in elements between the lowest and the highest address.
  int64_t span() const;

  friend bool operator==(const Layout&, const Layout&) = default;
};

/// A shared handle to a strided array. Copying a Tensor copies the handle, never the data.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(std::shared_ptr<TensorImpl> impl) : impl_(std::move(impl)) {}
  Tensor(std::shared_ptr<Storage> storage, DType dtype, const Layout& layout);
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  ~Tensor() = default;

  /// Assigning to a variable makes it a handle of `other`.
  Tensor& operator=(const Tensor& other) & = default;
  Tensor& operator=(Tensor&& other) & noexcept = default;
  /// Assigning to a temporary, as in `x[0] = y` or `x.narrow(1, 0, 1) = 0`, writes its elements.
  /// It raises if the temporary is a copy, where the write would be lost.
  Tensor& operator=(const Tensor& source) &&;
  Tensor& operator=(Scalar value) &&;

  bool defined() const { return impl_ != nullptr; }
  /// Whether both are handles to one tensor, which is stronger than sharing memory.
  bool is(const Tensor& other) const { return impl_ == other.impl_; }
  bool is_same(const Tensor& other) const { return is(other); }

  /// The stored layout, which goes with `data`. See also core/nominal_layout.h.
  const Layout& layout() const;
  const Shape& shape() const { return layout().shape; }
  const Shape& strides() const { return layout().strides; }
  int dim() const { return shape().size(); }
  int64_t size(int64_t dim) const { return shape()[existing_dim(dim)]; }
  int64_t stride(int64_t dim) const { return strides()[existing_dim(dim)]; }
  int64_t numel() const { return shape().numel(); }
  bool is_contiguous() const { return layout().is_contiguous(); }
  DType dtype() const;
  Device device() const { return storage()->device(); }
  const std::shared_ptr<Storage>& storage() const;
  TensorOptions options() const { return {dtype(), device()}; }

  const Shape& sizes() const { return shape(); }
  int ndimension() const { return dim(); }
  DType scalar_type() const { return dtype(); }
  int64_t element_size() const { return size_of(dtype()); }
  int64_t nbytes() const { return numel() * element_size(); }
  bool is_floating_point() const { return is_floating(dtype()); }
  bool is_cpu() const { return device().is_cpu(); }
  bool is_cuda() const { return device().is_cuda(); }

  /// The address of the first element, on the tensor's device. `T` must suit the dtype, unless it
  /// is `void`, `char` or `std::byte`. It waits for queued work. Once there is a typed pointer to
  /// a CPU tensor, captured steps no longer queue work on it, so the pointer may be kept.
  template <class T = void>
  T* data() const {
    if (!can_view_as<std::remove_const_t<T>>(dtype())) refuse_element_type();
    if constexpr (!std::is_void_v<T>) storage()->note_pointer();
    return static_cast<T*>(
        static_cast<void*>(storage()->data() + layout().offset * size_of(dtype())));
  }
  /// The same, once the elements lie where PyTorch would have them. A convolution's result, for
  /// one, may be stored channels-last until then.
  template <class T = void>
  T* data_ptr() const {
    take_nominal_layout();
    return data<T>();
  }
  /// See core/accessor.h.
  template <class T, int kRank>
  Accessor<T, kRank> accessor() const {
    return Accessor<T, kRank>(*this);
  }

  /// The same memory under another layout, unknown to autograd.
  Tensor alias(const Layout& layout) const;
  Tensor detach() const;
  /// As `detach`, but a write through it or its views does not make a backward pass raise. That
  /// pass then reads the new values, as it does after a write through PyTorch's `.data`.
  Tensor unchecked() const;
  /// Points every handle of this tensor at `data`'s memory, keeping its identity.
  void set_data(const Tensor& data) const;

  /// The value of a one-element tensor. Waits for the device.
  Scalar item() const;
  template <class T>
  T item() const {
    return item().to<T>();
  }

  /// The accumulated gradient, undefined until a backward pass reaches this tensor.
  const Tensor& grad() const;
  void set_grad(const Tensor& grad) const;

  // These are defined in ops/members.cpp, and need no header of ops/.
  bool requires_grad() const;
  const Tensor& requires_grad_(bool required = true) const;
  const Tensor& set_requires_grad(bool required) const { return requires_grad_(required); }
  /// By default the graph is retained if one is created.
  void backward(const Tensor& gradient = {}, std::optional<bool> retain_graph = {},
                bool create_graph = false) const;

  /// `non_blocking` changes nothing: an upload from pinned memory never waits.
  Tensor to(const TensorOptions& options, bool non_blocking = false, bool copy = false) const;
  Tensor to(DType dtype) const;
  Tensor to(Device device, bool non_blocking = false, bool copy = false) const;
  Tensor to(Device device, DType dtype, bool non_blocking = false, bool copy = false) const;
  Tensor to(const Tensor& other) const { return to(other.options()); }
  Tensor to(MemoryFormat format) const { return contiguous(format); }
  Tensor type_as(const Tensor& other) const { return to(other); }
  Tensor toType(DType dtype) const { return to(dtype); }
  Tensor cpu() const { return to(kCPU); }
  Tensor cuda() const { return is_cuda() ? *this : to("cuda"); }
  Tensor clone() const;
  Tensor clone(MemoryFormat format) const;
  Tensor contiguous() const;
  Tensor contiguous(MemoryFormat format) const;
  bool is_contiguous(MemoryFormat format) const;
  const Tensor& copy_(const Tensor& source, bool non_blocking = false) const;

  /// By default with this tensor's dtype and device.
  Tensor new_empty(const Shape& shape, const TensorOptions& options = {}) const;
  Tensor new_full(const Shape& shape, Scalar value, const TensorOptions& options = {}) const;
  Tensor new_zeros(const Shape& shape, const TensorOptions& options = {}) const;
  Tensor new_ones(const Shape& shape, const TensorOptions& options = {}) const;

  Tensor view(const Shape& shape) const;
  Tensor view_as(const Tensor& other) const { return view(other.shape()); }
  Tensor reshape(const Shape& shape) const;
  Tensor reshape_as(const Tensor& other) const { return reshape(other.shape()); }
  Tensor expand_as(const Tensor& other) const;
  Tensor flatten(int64_t start_dim = 0, int64_t end_dim = -1) const;
  Tensor transpose(int64_t dim0, int64_t dim1) const;
  Tensor swapaxes(int64_t dim0, int64_t dim1) const { return transpose(dim0, dim1); }
  Tensor t() const;
  Tensor mT() const { return transpose(-2, -1); }
  Tensor permute(const Shape& dims) const;
  Tensor narrow(int64_t dim, int64_t start, int64_t length) const;
  Tensor slice(int64_t dim = 0, std::optional<int64_t> start = {}, std::optional<int64_t> end = {},
               int64_t step = 1) const;
  Tensor unsqueeze(int64_t dim) const;

  // Python's subscripts; see ops/subscript.h.
  using Subscripts = std::vector<indexing::TensorIndex>;
  Tensor operator[](int64_t index) const;
  Tensor operator[](const Tensor& index) const;
  Tensor operator[](std::initializer_list<indexing::TensorIndex> indices) const;
  Tensor index(const Subscripts& indices) const;
  const Tensor& index_put_(const Subscripts& indices, const Operand& values,
                           bool accumulate = false) const;
  Tensor index_put(const Subscripts& indices, const Operand& values, bool accumulate = false) const;

  Tensor where(const Tensor& condition, const Operand& otherwise) const;
  Tensor sum(const Shape& dims = {}, bool keepdim = false, std::optional<DType> dtype = {}) const;
  Tensor mean(const Shape& dims = {}, bool keepdim = false, std::optional<DType> dtype = {}) const;
  // Templates, so that neither a number nor braces can be taken for these arguments.
  template <std::same_as<DType> Type>
  Tensor sum(Type dtype) const {
    return sum({}, false, dtype);
  }
  template <std::same_as<DType> Type>
  Tensor mean(Type dtype) const {
    return mean({}, false, dtype);
  }
  template <std::same_as<bool> Flag>
  Tensor var(const Flag& unbiased) const {
    return var(Shape(), unbiased);
  }
  template <std::same_as<bool> Flag>
  Tensor std(const Flag& unbiased) const {
    return this->std(Shape(), unbiased);
  }

  // All the ops of core/op_names.h. A call needs the op's header, or mezzo/ops/ops.h.
#define MEZZO_METHOD(name)                                   \
  template <class... Arguments>                              \
  decltype(auto) name(const Arguments&... arguments) const { \
    return detail::call_##name(*this, arguments...);         \
  }
#define MEZZO_METHODS(name) MEZZO_METHOD(name) MEZZO_METHOD(name##_)
// NOLINTBEGIN(bugprone-macro-parentheses): `Braces` is a type.
#define MEZZO_METHOD_WITH_BRACES(name, function, Braces)                                     \
  MEZZO_METHOD(name)                                                                         \
  template <class First = Braces>                                                            \
  decltype(auto) name(const First& first) const {                                            \
    return detail::call_##name(*this, first);                                                \
  }                                                                                          \
  template <class First = Braces, class Second = Braces, class... Rest>                      \
  decltype(auto) name(const First& first, const Second& second, const Rest&... rest) const { \
    return detail::call_##name(*this, first, second, rest...);                               \
  }
  // NOLINTEND(bugprone-macro-parentheses)
  MEZZO_PLAIN_OPS(MEZZO_METHOD, MEZZO_METHODS)
  MEZZO_OPS_WITH_BRACES(MEZZO_METHOD_WITH_BRACES)
#undef MEZZO_METHOD_WITH_BRACES
#undef MEZZO_METHODS
#undef MEZZO_METHOD

  TensorImpl& impl() const {
    MEZZO_CHECK(impl_, "an undefined tensor was used");
    return *impl_;
  }
  const std::shared_ptr<TensorImpl>& handle() const { return impl_; }

 private:
  int existing_dim(int64_t dim) const;
  [[noreturn]] void refuse_element_type() const;
  void take_nominal_layout() const;

  std::shared_ptr<TensorImpl> impl_;
};

using Tensors = std::vector<Tensor>;

struct TensorImpl {
  std::shared_ptr<Storage> storage;
  DType dtype;
  Layout layout;
  bool is_parameter = false, is_unchecked = false;
  Tensor grad;
  std::shared_ptr<autograd::History> history;
  std::shared_ptr<HalfCopy> half_copy;
  /// Null unless the tensor stands for one in another layout. It is the last member, so that it
  /// leaves its group of aliases before the others are destroyed.
  std::shared_ptr<NominalLayout> nominal;

  TensorImpl(std::shared_ptr<Storage> storage, DType dtype, const Layout& layout)
      : storage(std::move(storage)), dtype(dtype), layout(layout) {}
  TensorImpl(const TensorImpl& other);
  TensorImpl& operator=(const TensorImpl&) = delete;
  ~TensorImpl() = default;
};

inline const Layout& Tensor::layout() const { return impl().layout; }
inline DType Tensor::dtype() const { return impl().dtype; }
inline const std::shared_ptr<Storage>& Tensor::storage() const { return impl().storage; }
inline Tensor Tensor::alias(const Layout& layout) const {
  Tensor view(storage(), dtype(), layout);
  view.impl_->is_unchecked = impl_->is_unchecked;
  return view;
}

/// Uninitialised tensors. `strides` must be dense.
Tensor empty(const Shape& shape, DType dtype = kFloat32, Device device = kCPU);
Tensor empty_strided(const Shape& shape, const Shape& strides, DType dtype, Device device);
/// Keeps the order in which `model`'s dimensions lie in memory, both stored and nominal.
Tensor empty_like(const Tensor& model, std::optional<DType> dtype = {});

/// Describes a tensor for a message, as in "float32 [2, 3] on cuda:0".
std::string describe(const Tensor& tensor);

}  // namespace mezzo
