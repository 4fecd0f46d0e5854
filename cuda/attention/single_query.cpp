#include "mezzo/cuda/gemm/thin_gemm.h"
#include "mezzo/cuda/jit/formula_kernel.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {
namespace {

/// Writes the passes out for one key, with what they make kept in registers.
class WeighWriter {
 public:
  explicit WeighWriter(const Tensor& scores) { held_.emplace_back(scores, "score"); }

  void add(const prim::Reduce& reduce) {
    const size_t scale = add_number(reduce.scale);
    add(reduce.formula, reduce.outputs, [&](const std::string& type, size_t slot, size_t result) {
      return concat("store_total<", type, ", ", static_cast<int>(reduce.reduction), ">(", slot,
                    ", results[", result, "][0], key.number(", scale, "))");
    });
  }
  void add(const prim::Map& map) {
    add(map.formula, map.outputs, [](const std::string& type, size_t slot, size_t result) {
      return concat("store<", type, ">(", slot, ", results[", result, "][0], key.is_own)");
    });
  }

  std::string finish(const Tensor& weights) {
    return concat("struct Weigh {\n  using T = float;\n",
                  "  static T weight(const Key& key, T score) {\n    constexpr int lane = 0;\n",
                  body_, "    return ", value_of(weights), ";\n  }\n};\n");
  }

  Arguments arguments;
  size_t slots = 0;

 private:
  std::optional<std::string> held(const Tensor& x) const {
    for (const auto& [tensor, name] : held_) {
      if (same_run(tensor, x)) return name;
    }
    return std::nullopt;
  }
  static int64_t step(const Tensor& x, int dim) { return x.size(dim) > 1 ? x.stride(dim) : 0; }
  static bool same_run(const Tensor& a, const Tensor& b) {
    return a.storage() == b.storage() && a.layout().offset == b.layout().offset &&
           step(a, 0) == step(b, 0) && step(a, 1) == step(b, 1);
  }

  size_t add_number(double number) {
    arguments.add(0, 0, number);
    return slots++;
  }
  size_t add_tensor(const Tensor& x) {
    arguments.add(x, step(x, 0), step(x, 1));
    return slots++;
  }

  std::string value_of(const Operand& operand) {
    if (!operand.is_tensor())
      return concat("key.number(", add_number(operand.scalar.to<double>()), ')');
    if (std::optional<std::string> name = held(operand.tensor)) return *name;
    return concat("convert<T>(key.element<", source_type(operand.tensor.dtype()), ">(",
                  add_tensor(operand.tensor), "))");
  }

  template <class Store>
  void add(const Formula& formula, const Tensors& outputs, const Store& store) {
    std::string block = concat("    {\n      T results[", outputs.size(), "][1];\n");
    for (size_t i = 0; i < formula.operands.size(); ++i) {
      if (formula.program->reads(i))
        block += concat("      const T in", i, "[] = {", value_of(formula.operands[i]), "};\n");
    }
    block += program_source(*formula.program);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const size_t slot = add_tensor(outputs[i]);
      const std::string name = concat("out", slot);
      body_ += concat("    T ", name, ";\n");
      block +=
          concat("      ", name, " = key.", store(source_type(outputs[i].dtype()), slot, i), ";\n");
      held_.emplace_back(outputs[i], name);
    }
    body_ += block + "    }\n";
  }

  std::vector<std::pair<Tensor, std::string>> held_;
  std::string body_;
};

}  // namespace

void run(Launcher& gpu, const prim::SingleQueryAttention& attention) {
  const ThinGemm scores = *ThinGemm::of(attention.score), blends = *ThinGemm::of(attention.blend);
  const ThinKernel score(scores), blend(blends);
  WeighWriter weigh(scores.out);
  for (const prim::Reduce& reduce : attention.weigh.reductions) weigh.add(reduce);
  weigh.add(attention.weigh.map);
  constexpr int64_t kLeastThreads = 256;
  const auto threads =
      static_cast<int>(power_of_two_from(std::max(scores.out.size(1), kLeastThreads)));

  // Only a captured step has this primitive, so writing its source for each launch costs little.
  const std::string code = include("single_query.cuh") + weigh.finish(blends.vector);
  KernelSource source{code, concat("single_query_attention<", score.type(), ", Weigh, ",
                                   blend.type(), ", ", weigh.slots, ", ", threads, '>')};
  KernelKey key(attention.kName, std::hash<std::string>()(source.code + source.name));
  Arguments arguments;
  score.add_to(arguments);
  blend.add_to(arguments);
  gpu.launch(
      key, [&] { return std::move(source); }, {scores.out.size(0), threads},
      arguments.add(weigh.arguments));
}

}  // namespace mezzo::cuda
