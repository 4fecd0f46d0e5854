#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "mezzo/core/dtype.h"
#include "mezzo/core/error.h"
#include "mezzo/core/scalar.h"
#include "mezzo/core/shape.h"
#include "mezzo/core/storage.h"

namespace mezzo {

namespace autograd {
struct History;
}
struct HalfCopy;
struct NominalLayout;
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
  Tensor& operator=(const Tensor& source) &&;
  Tensor& operator=(Scalar value) &&;

  bool defined() const { return impl_ != nullptr; }
  /// Whether both are handles to one tensor, which is stronger than sharing memory.
  bool is(const Tensor& other) const { return impl_ == other.impl_; }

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

  /// The same memory under another layout, unknown to autograd.
  Tensor alias(const Layout& layout) const { return {storage(), dtype(), layout}; }
  Tensor detach() const;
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

  // Member spellings of the commonest functions in autograd/ and ops/; see ops/members.cpp.
  bool requires_grad() const;
  const Tensor& requires_grad_(bool required = true) const;
  void backward(const Tensor& gradient = {}, bool retain_graph = false) const;
  Tensor to(DType dtype) const;
  Tensor to(Device device) const;
  Tensor clone() const;
  Tensor contiguous() const;
  Tensor view(const Shape& shape) const;
  Tensor reshape(const Shape& shape) const;
  Tensor flatten(int64_t start_dim = 0, int64_t end_dim = -1) const;
  Tensor transpose(int64_t dim0, int64_t dim1) const;
  Tensor permute(const Shape& dims) const;
  Tensor narrow(int64_t dim, int64_t start, int64_t length) const;
  Tensor unsqueeze(int64_t dim) const;
  Tensor operator[](int64_t index) const;
  Tensor sum(const Shape& dims = {}, bool keepdim = false) const;
  Tensor mean(const Shape& dims = {}, bool keepdim = false) const;
  const Tensor& copy_(const Tensor& source) const;

  TensorImpl& impl() const {
    MEZZO_CHECK(impl_, "an undefined tensor was used");
    return *impl_;
  }
  const std::shared_ptr<TensorImpl>& handle() const { return impl_; }

 private:
  int existing_dim(int64_t dim) const;
  [[noreturn]] void refuse_element_type() const;

  std::shared_ptr<TensorImpl> impl_;
};

using Tensors = std::vector<Tensor>;

struct TensorImpl {
  std::shared_ptr<Storage> storage;
  DType dtype;
  Layout layout;
  bool is_parameter = false;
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

/// Uninitialised tensors. `strides` must be dense.
Tensor empty(const Shape& shape, DType dtype = kFloat32, Device device = kCPU);
Tensor empty_strided(const Shape& shape, const Shape& strides, DType dtype, Device device);
/// Keeps the order in which `model`'s dimensions lie in memory, both stored and nominal.
Tensor empty_like(const Tensor& model, std::optional<DType> dtype = {});

/// Describes a tensor for a message, as in "float32 [2, 3] on cuda:0".
std::string describe(const Tensor& tensor);

}  // namespace mezzo
