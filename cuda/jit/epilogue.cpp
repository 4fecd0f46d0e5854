#include "mezzo/cuda/jit/epilogue.h"

#include "mezzo/cuda/jit/formula_kernel.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/lowering/substitution.h"

namespace mezzo::cuda {
namespace {

enum class Load : uint8_t { kNumber, kSingle, kByChannel, kPacks, kElements };

Load load_of(const Operand& operand) {
  if (!operand.is_tensor()) return Load::kNumber;
  const Tensor& x = operand.tensor;
  if (x.numel() == 1) return Load::kSingle;
  if (x.numel() == x.size(1)) return Load::kByChannel;
  return address_of(x) % kWidestAccess == 0 ? Load::kPacks : Load::kElements;
}

std::string load_source(const Operand& operand, size_t slot) {
  const std::string values = concat("(in", slot, ", words[", slot, ']');
  const Load load = load_of(operand);
  if (load == Load::kNumber) return concat("load_number", values, ')');
  const std::string type = source_type(operand.tensor.dtype());
  if (load == Load::kPacks) return concat("load_pack<", type, '>', values, ", offset)");
  if (load == Load::kByChannel)
    return concat("load_by_channel<", type, ", kPeriod>", values, ", channel)");
  return concat("load_each<", type, '>', values,
                load == Load::kSingle ? ", 0, 0)" : ", offset, 1)");
}

}  // namespace

Formula epilogue_of(const prim::Region& region) {
  Formula epilogue = region.epilogue;
  if (!region.keeps_subject) epilogue.operands[0] = region.stored[0];
  return epilogue;
}

EpilogueKernel::EpilogueKernel(const Formula& epilogue, const Tensor& target)
    : epilogue_(epilogue),
      stored_(target.dtype()),
      keeps_(epilogue.program != nullptr && !same_elements(epilogue.operands[0].tensor, target)) {}

void EpilogueKernel::add_to(KernelKey& key) const {
  key.add(epilogue_.program, stored_, keeps_);
  for (const Operand& operand : epilogue_.operands)
    key.add(load_of(operand), operand.is_tensor() ? operand.tensor.dtype() : kBool);
}

void EpilogueKernel::add_to(Arguments& arguments) const {
  if (epilogue_.operands.empty()) arguments.add(0);
  for (const Operand& operand : epilogue_.operands) {
    operand.is_tensor() ? arguments.add(operand.tensor)
                        : arguments.add(std::bit_cast<uint32_t>(operand.scalar.to<float>()));
  }
}

std::string EpilogueKernel::source() const {
  std::ostringstream out;
  const Operands& operands = epilogue_.operands;
  out << "struct Epilogue : EpilogueStores<" << source_type(stored_) << ", " << keeps_ << ", "
      << std::max<size_t>(operands.size(), 1) << "> {\n  using T = float;\n"
      << "  template <int kPeriod, class Element, int kLanes>\n  Result<Element, kLanes> apply("
      << "const Pack<Element, kLanes>& sums, unsigned offset, int channel) const {\n";
  if (epilogue_.program == nullptr) return out.str() + "    return {sums, sums};\n  }\n};\n";
  out << "    Pack<Stored, kLanes> mapped;\n    T results[1][kLanes], in0[kLanes];\n"
      << "    widen(in0, sums);\n";
  for (size_t slot = 1; slot < operands.size(); ++slot)
    out << "    T in" << slot << "[kLanes];\n    " << load_source(operands[slot], slot) << ";\n";
  out << "#pragma unroll\n    for (int lane = 0; lane < kLanes; ++lane) {\n"
      << program_source(*epilogue_.program)
      << "      mapped.values[lane] = convert<Stored>(results[0][lane]);\n    }\n"
      << "    return {mapped, sums};\n  }\n};\n";
  return out.str();
}

}  // namespace mezzo::cuda
