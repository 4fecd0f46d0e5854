#include "mezzo/cpu/evaluator.h"

#include "mezzo/core/philox.h"
#include "mezzo/cpu/elements.h"

namespace mezzo::cpu {
namespace {

template <class T>
void load_random(T* values, const Operand& operand, int64_t first, int64_t stride, int64_t count) {
  const auto* key = operand.tensor.data<int64_t>();
  const int64_t draw = key[1] + operand.scalar.to<int64_t>();
  RandomWords words{};
  for (int64_t i = 0, group = -1; i < count; ++i) {
    const int64_t position = first + i * stride;
    if (position / 4 != group) {
      group = position / 4;
      words = philox(key[0], draw, group);
    }
    values[i] = from_random_word<T>(words.word[position % 4]);
  }
}

}  // namespace

template <class T>
Evaluator<T>::Evaluator(const Formula& formula, const Loop& loop)
    : formula_(formula),
      loop_(loop),
      block_size_(std::min(kBlock, round_up(loop.shape.numel(), kBlockMultiple))) {
  const auto& code = formula.program->code();
  registers_ = std::make_unique_for_overwrite<Vector[]>(code.size() * block_size_ / kBlockMultiple);
  varying_.reserve(code.size());
  for (size_t i = 0; i < code.size(); ++i) {
    const Program::Instruction& instruction = code[i];
    bool varies = false;
    if (instruction.opcode == Opcode::kInput) {
      const Shape& strides = loop.strides[instruction.arguments[0]];
      varies = std::any_of(strides.begin(), strides.end(), [](int64_t step) { return step != 0; });
    }
    for (int k = 0; k < arity(instruction.opcode); ++k) {
      varies |= std::binary_search(varying_.begin(), varying_.end(), instruction.arguments[k]);
    }
    if (varies) {
      varying_.push_back(i);
    } else {
      execute(i, 0, 1);
      std::fill_n(values(i), block_size_, *values(i));
    }
  }
}

template <class T>
void Evaluator<T>::evaluate(int64_t position, int64_t count) {
  for (size_t instruction : varying_) execute(instruction, position, count);
}

template <class T>
void Evaluator<T>::execute(size_t instruction, int64_t position, int64_t count) {
  const auto& [opcode, arguments, constant] = formula_.program->code()[instruction];
  T* out = values(instruction);
  if (opcode == Opcode::kConstant) {
    *out = static_cast<T>(constant);
  } else if (opcode == Opcode::kInput) {
    load_operand(arguments[0], out, position, count);
    // Whole vectors are computed, and stale bytes could be slow denormals.
    std::fill(out + count, out + round_up(count, kBlockMultiple), T{1});
  } else {
    apply(opcode, out, values(arguments[0]), values(arguments[1]), values(arguments[2]), count);
  }
}

template <class T>
void Evaluator<T>::load_operand(size_t slot, T* values, int64_t position, int64_t count) const {
  const Operand& operand = formula_.operands[slot];
  const int64_t stride = loop_.strides[slot].back();
  Cursor cursor(loop_, position);
  cursor.walk(count, [&](int64_t done, int64_t length) {
    const int64_t offset = cursor.offset(slot);
    if (operand.is_tensor()) {
      const DType dtype = operand.tensor.dtype();
      load(values + done, operand.tensor.data<std::byte>() + offset * size_of(dtype), dtype, stride,
           length);
    } else if (operand.kind == Operand::Kind::kRandom) {
      load_random(values + done, operand, offset, stride, length);
    } else if (operand.kind == Operand::Kind::kCoordinate) {
      for (int64_t i = 0; i < length; ++i) values[done + i] = static_cast<T>(offset + i * stride);
    } else {
      std::fill_n(values + done, length, operand.scalar.to<T>());
    }
  });
}

template class Evaluator<float>;
template class Evaluator<double>;
template class Evaluator<int64_t>;

}  // namespace mezzo::cpu
