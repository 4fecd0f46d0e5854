#include "mezzo/cuda/conv/flat_formula.h"

#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/lowering/relocation.h"

namespace mezzo::cuda {
namespace {

constexpr size_t kMostRegionSums = 4;

std::unique_ptr<FlatFormula> flattened(Formula formula, Tensors stored, const Shape& shape,
                                       size_t given, bool by_sample, int64_t lanes) {
  const int64_t groups = by_sample ? shape[0] : 1;
  const Shape flat{groups, shape.numel() / shape[1] / groups, shape[1]};
  bool possible = formula.compute == kFloat32 && (given == 0 || formula.program->reads(0));
  const auto flatten = [&](Tensor& x) {
    const std::optional<Tensor> seen =
        views::try_reshape(views::permute(views::expand(x, shape), {0, 2, 3, 4, 1}), flat);
    possible &= seen.has_value();
    x = seen.value_or(x);
  };
  for (Operand& operand : formula.operands) {
    if (operand.is_tensor()) flatten(operand.tensor);
    possible &= operand.is_tensor() || operand.kind == Operand::Kind::kScalar;
  }
  std::ranges::for_each(stored, flatten);
  if (!possible) return nullptr;
  return std::make_unique<FlatFormula>(std::move(formula), std::move(stored), flat, given, lanes);
}

}  // namespace

std::unique_ptr<FlatFormula> FlatFormula::of_epilogue(const prim::Region& region, bool by_sample,
                                                      int64_t lanes) {
  return flattened(region.epilogue, region.stored, region.subject().shape(), 1, by_sample, lanes);
}

std::unique_ptr<FlatFormula> FlatFormula::of_prologue(const prim::Region& region, bool by_sample,
                                                      int64_t lanes) {
  const auto& [formula, outputs] = region.prologue;
  return flattened(formula, outputs, outputs[0].shape(), 0, by_sample, lanes);
}

FlatFormula::FlatFormula(Formula formula, Tensors stored, const Shape& shape, size_t given,
                         int64_t lanes)
    : formula_(std::move(formula)),
      stored_(std::move(stored)),
      kernel_(stored_.size(), formula_, stored_, plain_loop(shape, formula_, stored_),
              {.most_lanes = static_cast<int>(lanes), .least_lanes = static_cast<int>(lanes)}),
      fixed_(kernel_.fixed_along(1, 2) >> given << given) {
  for (size_t slot = given; slot < kernel_.operands(); ++slot) {
    if (((fixed_ >> slot) & 1U) != 0 || !kernel_.tensor(slot).defined()) continue;
    streams_.emplace_back(slot, pieces_);
    pieces_ += ceil_div(lanes * size_of(kernel_.tensor(slot).dtype()), kWidestAccess);
  }
}

int64_t FlatFormula::stream_bytes() const {
  uint64_t slots = 0;
  for (const auto& [slot, piece] : streams_) slots |= uint64_t{1} << slot;
  return kernel_.bytes_of_chunk(~slots);
}

bool FlatFormula::has_aligned_streams() const {
  return std::ranges::all_of(streams_,
                             [&](const auto& stream) { return kernel_.is_aligned(stream.first); });
}

bool FlatFormula::streams_lie_like(const Tensor& x) const {
  return std::ranges::all_of(
      streams_, [&](const auto& stream) { return lie_alike(kernel_.tensor(stream.first), x); });
}

std::string FlatFormula::source(const char* name) const {
  std::ostringstream out;
  out << "namespace " << name << " {\n"
      << kernel_.source() << "struct Loads {\n  using Of = Formula;\n"
      << "  static constexpr int kPieces = " << pieces_ << ";\n"
      << "  static constexpr uint64 kFixed = " << fixed_ << "ULL;\n"
      << "  static void each_stream(auto& inputs, auto visit) {\n";
  for (const auto& [slot, piece] : streams_)
    out << "    visit(inputs.in" << slot << ", " << slot << ", " << piece << ");\n";
  return out.str() + "  }\n};\n}\n";
}

prim::Region region_of_pass(prim::ConvolutionPass pass, const prim::Convolution& c) {
  using enum prim::ConvolutionPass;
  if (pass == kInputGradient) return {prim::Convolve<kInputGradient>{c}, value_of(c.input)};
  return {prim::Convolve<kOutput>{c}, value_of(c.output)};
}

bool has_few_sums(const prim::Region& region) {
  const Tensors& sums = region.column_sums;
  return sums.empty() || sums.size() * size_of(sums[0].dtype()) <= kMostRegionSums * sizeof(float);
}

std::string type_of_sums(const prim::Region& region) {
  return source_type(region.column_sums.empty() ? kFloat32 : region.column_sums[0].dtype());
}

void add_partials(Arguments& arguments, const prim::Region& region) {
  const Tensors& sums = region.column_sums;
  for (size_t i = 0; i < kMostRegionSums; ++i) arguments.add(i < sums.size() ? sums[i] : Tensor());
}

}  // namespace mezzo::cuda
