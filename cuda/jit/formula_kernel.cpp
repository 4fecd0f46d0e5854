#include "mezzo/cuda/jit/formula_kernel.h"

#include <cmath>

#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/lowering/substitution.h"

namespace mezzo::cuda {
namespace {

constexpr std::array kAccessNames = {"kAligned", "kRepeated", "kStrided"};

std::string literal(double value) {
  if (std::isfinite(value)) return concat("T(", std::hexfloat, value, ')');
  return concat("T(__longlong_as_double(", std::bit_cast<uint64_t>(value), "ULL))");
}

/// Whether the instruction is the division that ends 1 / (1 + exp(x)).
bool ends_sigmoid(const Program& program, int at) {
  return matched(program_of([](Expr x) { return 1 / (1 + exp(x)); }), program, at).has_value();
}

}  // namespace

std::string program_source(const Program& program) {
  std::ostringstream out;
  for (size_t i = 0; i < program.code().size(); ++i) {
    const auto& [opcode, arguments, constant] = program.code()[i];
    out << "      const T v" << i << " = ";
    if (opcode == Opcode::kInput) {
      out << "convert<T>(in" << arguments[0] << "[lane])";
    } else if (opcode == Opcode::kConstant) {
      out << literal(constant);
    } else if (opcode == Opcode::kDiv && ends_sigmoid(program, static_cast<int>(i))) {
      out << "op::near_reciprocal(v" << arguments[1] << ')';
    } else {
      out << "op::" << name_of(opcode) << "(v" << arguments[0];
      for (int k = 1; k < arity(opcode); ++k) out << ", v" << arguments[k];
      out << ')';
    }
    out << ";\n";
  }
  for (size_t r = 0; r < program.results().size(); ++r) {
    out << "      results[" << r << "][lane] = v" << program.results()[r] << ";\n";
  }
  return out.str();
}

FormulaKernel::FormulaKernel(size_t stored, const Formula& formula, const Tensors& outputs,
                             Loop loop, FormulaLimits limits)
    : formula_(formula),
      outputs_(outputs),
      loop_(std::move(loop)),
      stored_(stored),
      wide_index_(needs_wide_index(loop_) || needs_wide_index({{limits.largest_offset}})),
      lanes_(std::max(choose_lanes(limits.most_lanes), limits.least_lanes)) {}

const Tensor& FormulaKernel::tensor(size_t slot) const {
  static const Tensor kNone;
  if (is_output(slot)) return outputs_[slot - formula_.operands.size()];
  const Operand& operand = formula_.operands[slot];
  return operand.is_tensor() && formula_.program->reads(slot) ? operand.tensor : kNone;
}

int FormulaKernel::aligned_lanes(size_t slot, int lanes) const {
  const Tensor& x = tensor(slot);
  const int64_t size = x.defined() ? size_of(x.dtype()) : 1;
  auto offsets = x.defined() ? address_of(x) : 0;
  for (int d = 0; d + 1 < loop_.rank(); ++d) offsets |= loop_.strides[slot][d] * size;
  while (lanes > 1 && offsets % std::min(lanes * size, kWidestAccess) != 0) lanes /= 2;
  return lanes;
}

int FormulaKernel::choose_lanes(int most) const {
  int64_t narrowest = size_of(formula_.compute);
  int all_aligned = most, outputs_aligned = most;
  for (size_t slot = 0; slot < slots(); ++slot) {
    if (!tensor(slot).defined() || is_total(slot)) continue;
    const int64_t step = loop_.strides[slot].back();
    if (step != 0) narrowest = std::min(narrowest, size_of(tensor(slot).dtype()));
    const int aligned = step == 1 ? aligned_lanes(slot, most) : 1;
    if (step == 1) all_aligned = std::min(all_aligned, aligned);
    if (is_output(slot)) outputs_aligned = std::min(outputs_aligned, aligned);
  }
  // An input that is not aligned at all is read lane by lane, which the cache absorbs.
  int lanes = std::min<int>(all_aligned > 1 ? all_aligned : outputs_aligned,
                            static_cast<int>(kWidestAccess / narrowest));
  while (lanes > 1 && lanes > loop_.shape.back()) lanes /= 2;
  return lanes;
}

FormulaKernel::Access FormulaKernel::access(size_t slot) const {
  const int64_t step = loop_.strides[slot].back();
  if (lanes_ == 1) return Access::kStrided;
  if (!is_output(slot) && formula_.operands[slot].kind == Operand::Kind::kRandom) {
    const bool in_groups = step == 1 && aligned_lanes(slot, std::min(lanes_, 4)) == 4;
    return in_groups ? Access::kAligned : Access::kStrided;
  }
  if (step == 0) return Access::kRepeated;
  return step == 1 && aligned_lanes(slot, lanes_) == lanes_ ? Access::kAligned : Access::kStrided;
}

uint64_t FormulaKernel::fixed_along(int first, int end) const {
  uint64_t fixed = 0;
  for (size_t slot = 0; slot < formula_.operands.size(); ++slot) {
    const int64_t* strides = loop_.strides[slot].begin();
    if (std::count(strides + first, strides + end, 0) == end - first) fixed |= uint64_t{1} << slot;
  }
  return fixed;
}

int64_t FormulaKernel::bytes_of_chunk(uint64_t fixed) const {
  int64_t bytes = 0;
  for (size_t slot = 0; slot < formula_.operands.size(); ++slot) {
    if (!tensor(slot).defined() || ((fixed >> slot) & 1U) != 0) continue;
    // Elements that are loaded one by one take a register each.
    const int64_t size = size_of(tensor(slot).dtype());
    if (access(slot) == Access::kAligned) {
      bytes += lanes_ * size;
    } else {
      bytes += (access(slot) == Access::kRepeated ? 1 : lanes_) * std::max<int64_t>(size, 4);
    }
  }
  return bytes;
}

int FormulaKernel::chunks_together(uint64_t fixed, int64_t bytes) const {
  // Each chunk is another copy of the code, which takes time to compile.
  constexpr int64_t kMostChunks = 8, kMostInstructions = 1280, kInstructionsForNoise = 24;
  const int64_t moving = bytes_of_chunk(fixed);
  const int64_t instructions =
      std::ssize(formula_.program->code()) +
      kInstructionsForNoise *
          std::ranges::count(formula_.operands, Operand::Kind::kRandom, &Operand::kind);
  const int64_t chunks =
      std::min(bytes / std::max<int64_t>(moving, 1), kMostInstructions / (instructions * lanes_));
  return static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(chunks, 1, kMostChunks)));
}

void FormulaKernel::add_to(KernelKey& key) const {
  key.add(formula_.program, formula_.compute, loop_.rank(), lanes_, wide_index_, outputs_.size());
  for (size_t slot = 0; slot < slots(); ++slot) {
    key.add(is_output(slot) ? Operand::Kind::kTensor : formula_.operands[slot].kind, access(slot),
            tensor(slot).defined() ? tensor(slot).dtype() : kBool);
  }
}

void FormulaKernel::add_to(Arguments& arguments) const {
  add_sizes(arguments, loop_, lanes_);
  add_slots_to(arguments);
}

void FormulaKernel::add_slots_to(Arguments& arguments) const {
  for (size_t slot = 0; slot < slots(); ++slot) {
    add_slot(arguments, is_output(slot) ? tensor(slot) : formula_.operands[slot],
             loop_.strides[slot], formula_.compute);
  }
}

std::string FormulaKernel::inputs_source() const {
  std::ostringstream fields, loads, names;
  for (size_t slot = 0; slot < formula_.operands.size(); ++slot) {
    if (!formula_.program->reads(slot)) continue;
    const char* how = kAccessNames[static_cast<int>(access(slot))];
    const bool is_tensor = tensor(slot).defined();
    std::string function = is_tensor ? concat("load_tensor<", how, '>') : "load_scalar";
    if (formula_.operands[slot].kind == Operand::Kind::kRandom) {
      function = concat("load_random<", how, '>');
    } else if (formula_.operands[slot].kind == Operand::Kind::kCoordinate) {
      function = "load_coordinate";
    }
    fields << "    Pack<" << (is_tensor ? source_type(tensor(slot).dtype()) : "T") << ", kLanes> in"
           << slot << ";\n";
    names << "    const auto& in" << slot << " = inputs.in" << slot << ".values;\n";
    loads << "    if constexpr ((kWanted >> " << slot << " & 1) != 0) " << function << "(inputs.in"
          << slot << (is_tensor ? "" : ".values") << ", slots[" << slot << "], chunk);\n";
  }
  return concat(
      "  struct Inputs {\n", fields.str(), "  };\n  template <uint64 kWanted, class At = Place>\n",
      "  static void load(Inputs& inputs, const Slots& slots, const At& chunk) {\n", loads.str(),
      "  }\n  static void compute(Results& results, const Inputs& inputs) {\n", names.str(),
      "#pragma unroll\n    for (int lane = 0; lane < kLanes; ++lane) {\n",
      program_source(*formula_.program), "    }\n  }\n");
}

std::string FormulaKernel::store_source() const {
  std::ostringstream chunks, totals;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const size_t slot = formula_.operands.size() + i;
    const std::string type = source_type(outputs_[i].dtype());
    if (is_total(slot)) {
      totals << "    if (output == " << i << ") reinterpret_cast<" << type << "*>(slots[" << slot
             << "].word)[offset(slots[" << slot << "])] = convert<" << type << ">(value);\n";
    } else {
      chunks << "    if ((wanted >> " << i << " & 1) != 0) store_tensor<" << type << ", "
             << kAccessNames[static_cast<int>(access(slot))] << ">(results[" << i << "], slots["
             << slot << "], chunk);\n";
    }
  }
  return concat(
      "  template <class At = Place>\n",
      "  static void store(const Results& results, const Slots& slots, const At& chunk,\n",
      "                    uint64 wanted = ~0ULL) {\n", chunks.str(),
      "  }\n  static void store_one(int output, auto value, const Slots& slots, auto offset) {\n",
      totals.str(), "  }\n");
}

std::string FormulaKernel::source() const {
  std::ostringstream out;
  out << "struct Formula {\n"
      << "  static constexpr int kRank = " << loop_.rank() << ", kLanes = " << lanes_
      << ", kSlots = " << slots() << ", kResults = " << formula_.program->results().size() << ";\n"
      << "  using T = " << source_type(formula_.compute) << ";\n"
      << "  using Place = Chunk<" << index_type(wide_index_) << ", kRank, kLanes>;\n"
      << "  using Results = T[kResults][kLanes];\n"
      << "  using Slots = Slot<kRank>[kSlots];\n"
      << inputs_source()
      << "  static void evaluate(Results& results, const Slots& slots, const Place& chunk) {\n"
      << "    Inputs inputs;\n    load<~0ULL>(inputs, slots, chunk);\n"
      << "    compute(results, inputs);\n  }\n"
      << store_source() << "};\n";
  return out.str();
}

}  // namespace mezzo::cuda
