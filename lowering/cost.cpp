#include "mezzo/lowering/cost.h"

#include <limits>
#include <set>

#include "mezzo/lowering/relocation.h"

namespace mezzo {
namespace {

int64_t row_size(const Tensor& matrix) { return matrix.size(matrix.stride(-1) == 1 ? -1 : -2); }

Gemms gemms_of(const prim::Matmul& gemm) {
  return {gemm.out.numel() * gemm.a.size(-1),
          gemm.a.dtype(),
          gemm.allow_tf32,
          {row_size(gemm.a), row_size(gemm.b), gemm.out.size(-1)}};
}

Gemms gemms_of(const prim::ScaledMatmul& scaled) { return gemms_of(scaled.gemm); }
Gemms gemms_of(const prim::ScaledRegion& region) { return gemms_of(region.anchor); }

Gemms gemms_of(const prim::TallGemms& batch) {
  return {batch.multiplications(), batch.gemms[0].left.dtype()};
}

/// Each of the three passes makes the same multiplications.
Gemms gemms_of(const prim::Convolution& convolution) {
  return {convolution.multiplications(),
          convolution.input.dtype(),
          convolution.allow_tf32,
          {convolution.weight.size(1), convolution.output.size(1) / convolution.geometry.groups}};
}

/// With the weights of all layers, less the first one's for the input unless that is included.
Gemms gemms_of(const prim::RecurrentStack& stack, bool includes_input) {
  const int64_t inputs =
      (includes_input ? stack.input_size : 0) + (2 * stack.layers - 1) * stack.hidden_size;
  return {stack.steps * stack.batch * stack.gates() * stack.hidden_size * inputs, stack.dtype,
          stack.allow_tf32};
}

/// A packed batch counts as if each of its sequences were the longest.
Gemms gemms_of(const prim::AttentionInputs& inputs) {
  const int64_t rows = inputs.query.numel() / inputs.query.size(-1);
  const int64_t queries = inputs.queries(), keys = inputs.keys(), side = std::min(queries, keys);
  // A causal query sees only the keys up to its own position.
  const int64_t pairs =
      inputs.is_causal ? side * (side + 1) / 2 + (queries - side) * keys : queries * keys;
  return {rows * pairs / queries * (inputs.query.size(-1) + inputs.value.size(-1)),
          inputs.query.dtype()};
}

/// A backward pass that makes the gradients of both operands of each GEMM.
Gemms twice(Gemms gemms) {
  gemms.multiplications *= 2;
  return gemms;
}

Gemms gemms_of(const prim::Recurrence& p) { return gemms_of(p.stack, true); }
Gemms gemms_of(const prim::RecurrenceBackward& p) { return twice(gemms_of(p.stack, true)); }
Gemms gemms_of(const prim::Attention& p) { return gemms_of(p.inputs); }
Gemms gemms_of(const prim::AttentionBackward& p) { return twice(gemms_of(p.inputs)); }

Gemms gemms_of(const prim::SingleQueryAttention& attention) {
  Gemms both = gemms_of(attention.score);
  both.multiplications += gemms_of(attention.blend).multiplications;
  return both;
}

/// The logits, and the input's gradient.
Gemms gemms_of(const prim::LinearLoss& loss) {
  return {loss.multiplications(), loss.inputs.input.dtype()};
}
/// As in attention, working the logits out again does not count.
Gemms gemms_of(const prim::LinearLossBackward& backward) {
  return {backward.inputs.multiplications(), backward.inputs.input.dtype()};
}

Gemms gemms_of(const prim::NearestCode& search) {
  return {.multiplications = search.nearest.numel() * search.codes.numel(),
          .suits_tensor_cores = false};
}

Gemms gemms_of(const prim::CellLoop& loop) {
  return gemms_of(loop.layers.stack, loop.layers.multiplies_input());
}

/// The weights' gradients are GEMMs of their own.
Gemms gemms_of(const prim::CellLoopBackward& loop) {
  return gemms_of(loop.layers.stack, loop.dx.defined());
}

/// As if all the rows counted.
Gemms gemms_of(const prim::FirstRows& bounded) {
  const auto* gemm = std::get_if<prim::Matmul>(&bounded.work);
  return gemm != nullptr ? gemms_of(*gemm) : Gemms();
}

constexpr auto kGemmsOfAny = [](const auto& specific) {
  if constexpr (requires { gemms_of(specific); }) return gemms_of(specific);
  return Gemms();
};

/// A lookup touches only as much of its table as it has results.
int64_t most_elements(const Primitive& primitive) {
  if (const auto* gather = std::get_if<prim::Gather>(&primitive)) return gather->out.numel();
  if (const auto* scatter = std::get_if<prim::Scatter>(&primitive))
    return scatter->lookup.index.numel();
  if (const auto* fused = std::get_if<prim::IndexedMap>(&primitive)) return fused->shape().numel();
  return std::numeric_limits<int64_t>::max();
}

class Transfers : public Fields {
 public:
  Transfers(const TransferVisitor& visit, int64_t most_elements)
      : visit_(visit), most_elements_(most_elements) {}

 private:
  void on_tensor(Tensor& tensor, Access access) override {
    const int64_t size = size_of(tensor.dtype());
    const int64_t bytes = std::min(unexpanded(tensor).numel(), most_elements_) * size;
    const Place place(tensor.storage().get(), tensor.layout().offset * size, bytes);
    const bool reads =
        access != Access::kWrite && !written_.contains(place) && read_.insert(place).second;
    const bool writes = access != Access::kRead && written_.insert(place).second;
    if (reads || writes) visit_(tensor, bytes, reads, writes);
  }

  using Place = std::tuple<const Storage*, int64_t, int64_t>;
  const TransferVisitor& visit_;
  int64_t most_elements_;
  std::set<Place> read_, written_;
};

}  // namespace

Gemms gemms_in(const Primitive& primitive) {
  const auto* region = std::get_if<prim::Region>(&primitive);
  return region != nullptr ? std::visit(kGemmsOfAny, region->anchor)
                           : std::visit(kGemmsOfAny, primitive);
}

void for_each_transfer(const Primitive& primitive, const TransferVisitor& visit) {
  Transfers transfers(visit, most_elements(primitive));
  visit_fields(const_cast<Primitive&>(primitive), transfers);
}

double microseconds_of(const Primitive& primitive) {
  constexpr double kLaunch = 2, kBytesPerMicrosecond = 2.5e6, kProductsPerMicrosecond = 2.5e8;
  int64_t all = 0;
  for_each_transfer(primitive, [&](const Tensor&, int64_t bytes, bool reads, bool writes) {
    all += (reads ? bytes : 0) + (writes ? bytes : 0);
  });
  // A link between GPUs is far slower than memory. Whatever needs the result should come late.
  constexpr double kLinkBytesPerMicrosecond = 2e5;
  if (std::holds_alternative<prim::Communicate>(primitive))
    return kLaunch + static_cast<double>(all) / kLinkBytesPerMicrosecond;
  return kLaunch + std::max(static_cast<double>(all) / kBytesPerMicrosecond,
                            static_cast<double>(gemms_in(primitive).multiplications) /
                                kProductsPerMicrosecond);
}

}  // namespace mezzo
