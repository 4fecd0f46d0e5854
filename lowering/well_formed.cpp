#include "mezzo/lowering/well_formed.h"

#include "mezzo/lowering/regions.h"
#include "mezzo/lowering/relocation.h"

namespace mezzo {
namespace {

class Inspection : public Fields {
 public:
  const char* flaw = nullptr;

  void inspect(const Formula& formula, const Shape& shape, size_t results) {
    require(formula.program->results().size() >= results, "too few results");
    for (size_t i = 0; i < formula.operands.size(); ++i) {
      const Operand& x = formula.operands[i];
      if (!formula.program->reads(i)) continue;
      require(!x.is_tensor() || broadcasts_to(x.tensor.shape(), shape),
              "an operand that does not broadcast");
      require(x.kind != Operand::Kind::kCoordinate || x.scalar.to<int>() < shape.size(),
              "a coordinate beyond its rank");
    }
  }

  void inspect(const prim::Map& map) {
    if (map.outputs.empty()) return;
    inspect(map.formula, map.outputs[0].shape(), map.outputs.size());
    for (const Tensor& output : map.outputs)
      require(output.shape() == map.outputs[0].shape(), "outputs of different shapes");
  }

  void inspect(const prim::Reduce& reduce) {
    inspect(reduce.formula, reduce.shape, reduce.finds_position() ? 1 : reduce.outputs.size());
    for (const Tensor& total : reduce.outputs) {
      require(total.dim() == reduce.shape.size() && broadcasts_to(total.shape(), reduce.shape),
              "a total that does not fit its loop");
    }
  }

  void inspect(const prim::MapEach& each) { inspect_all(each.maps); }

  void inspect(const prim::MapReduce& fused) {
    inspect(fused.reduce);
    inspect(prim::Map{fused.reduce.formula, fused.stored});
    inspect(fused.finish);
  }

  void inspect(const prim::RowPasses& passes) {
    inspect_all(passes.reductions);
    inspect_all(passes.column_sums);
    inspect(passes.map);
    for (const prim::Reduce& reduce : passes.reductions) {
      require(reduce.shape == passes.map.outputs[0].shape() &&
                  reduce.outputs[0].shape() == passes.reductions[0].outputs[0].shape(),
              "passes over different rows");
    }
  }

  void inspect(const prim::Matmul& gemm) {
    const Tensor &a = gemm.a, &b = gemm.b, &out = gemm.out;
    require(a.dim() == out.dim() && b.dim() == out.dim() && a.size(-1) == b.size(-2) &&
                a.size(-2) == out.size(-2) && b.size(-1) == out.size(-1),
            "sizes that do not agree");
    require(a.dtype() == b.dtype() && (out.dtype() == a.dtype() || out.dtype() == kFloat32),
            "dtypes that do not agree");
    require(out.stride(-1) == 1 || out.size(-1) == 1, "a result whose rows are strided");
    require(!gemm.bias.defined() || (gemm.bias.is_contiguous() && gemm.bias.dtype() == out.dtype()),
            "a bias that does not fit");
  }

  void inspect(const prim::CrossEntropy& loss) {
    require(loss.logits.dim() == 2 && (loss.logits.stride(1) == 1 || loss.logits.size(1) == 1 ||
                                       loss.logits.size(0) == 0),
            "logits whose rows are strided");
    for (const Tensor& x : {loss.targets, loss.losses, loss.peaks, loss.log_sums, loss.spreads}) {
      require(!x.defined() || (x.is_contiguous() && x.shape() == Shape{loss.logits.size(0)}),
              "a tensor that lacks one entry for each row");
    }
  }

  void inspect(const prim::Region& region) {
    if (region.has_prologue()) inspect(region.prologue);
    std::visit([&](const auto& anchor) { inspect(anchor); }, region.anchor);
    region.with_epilogue([&](const auto& epilogue) { inspect(epilogue); });
    require(same_places(region.epilogue.operands[0].tensor, region.subject()),
            "an epilogue of something else");
    require(suits_a_kernel(region), "a form that no kernel takes");
  }

  void inspect(const prim::Quantize& work) {
    inspect(work.formula, work.shape,
            work.stored.size() + work.casts.size() + work.column_sums.size());
    inspect(prim::Map{work.formula, work.stored});
  }
  void inspect(const prim::ScaledRegion& region) { inspect(region.epilogue); }

  /// The passes leave the shapes of other primitives alone.
  static void inspect(const auto& /*other*/) {}

 private:
  void require(bool holds, const char* otherwise) {
    if (!holds && flaw == nullptr) flaw = otherwise;
  }
  void inspect_all(const auto& parts) {
    for (const auto& part : parts) inspect(part);
  }

  void on_tensor(Tensor& x, Access access) override {
    if (x.numel() == 0) return;
    int64_t first = x.layout().offset;
    for (int d = 0; d < x.dim(); ++d) first += std::min<int64_t>(x.stride(d), 0) * (x.size(d) - 1);
    require(
        first >= 0 && (first + x.layout().span() + 1) * size_of(x.dtype()) <= x.storage()->bytes(),
        "a tensor outside its memory");
    require(access != Access::kWrite || !x.layout().repeats_elements(), "a broadcast output");
  }
};

}  // namespace

const char* flaw_in(const Primitive& primitive) {
  Inspection inspection;
  visit_fields(const_cast<Primitive&>(primitive), inspection);
  std::visit([&](const auto& specific) { inspection.inspect(specific); }, primitive);
  return inspection.flaw;
}

}  // namespace mezzo
