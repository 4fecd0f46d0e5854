#include "mezzo/ops/einsum.h"

#include <cctype>

#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/matmul.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

/// A character for each dimension. Those that an ellipsis stands for count down to 1, so that they
/// line up from the right and cannot be taken for letters.
using Labels = std::string;

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

struct Term {
  Tensor x;
  Labels labels;

  int64_t dim_of(char label) const { return static_cast<int64_t>(labels.find(label)); }
  Shape sizes_of(const Labels& wanted) const {
    Shape sizes;
    for (char label : wanted) sizes.push_back(x.size(dim_of(label)));
    return sizes;
  }
  Tensor arranged(const Labels& wanted) const {
    Shape order;
    for (char label : wanted) order.push_back(dim_of(label));
    return permute(x, order);
  }
};

struct Spelling {
  Spelling(std::string_view text, std::string_view equation) : letters(text) {
    ellipsis = letters.find("...");
    if (ellipsis != Labels::npos) letters.erase(ellipsis, 3);
    MEZZO_CHECK(std::all_of(letters.begin(), letters.end(),
                            [](unsigned char c) { return std::isalpha(c) != 0; }),
                "einsum: '", text, "' in '", equation, "' must be letters and at most one '...'");
  }

  Labels labels(int64_t unnamed) const {
    Labels all = letters;
    if (ellipsis == Labels::npos) return all;
    for (int64_t i = 1; i <= unnamed; ++i) all.insert(ellipsis, 1, static_cast<char>(i));
    return all;
  }

  Labels letters;
  size_t ellipsis;
};

/// A label that appears twice takes the diagonal.
Term without_repeats(Term term) {
  for (size_t i = 0; i < term.labels.size(); ++i) {
    const char label = term.labels[i];
    const size_t twin = term.labels.find(label, i + 1);
    if (twin == Labels::npos) continue;
    const auto first = static_cast<int64_t>(i), second = static_cast<int64_t>(twin);
    MEZZO_CHECK(term.x.size(first) == term.x.size(second), "einsum: '", label,
                "' names dimensions of different sizes in shape ", term.x.shape());
    term.labels.erase(twin, 1).erase(i, 1).push_back(label);
    return without_repeats({diagonal(term.x, 0, first, second), term.labels});
  }
  return term;
}

Term summed_to(const Term& term, const Labels& needed) {
  Shape dims;
  Labels kept;
  for (char label : term.labels) {
    has(needed, label) ? kept.push_back(label) : dims.push_back(term.dim_of(label));
  }
  return dims.empty() ? term : Term{sum(term.x, dims), kept};
}

/// Gives a label one size in both terms, by dropping it from one in which it is broadcast.
void settle_sizes(Term& a, Term& b) {
  for (char label : Labels(a.labels)) {
    if (!has(b.labels, label)) continue;
    const int64_t in_a = a.x.size(a.dim_of(label)), in_b = b.x.size(b.dim_of(label));
    if (in_a == in_b) continue;
    MEZZO_CHECK(in_a == 1 || in_b == 1, "einsum: '", label > kMaxRank ? Labels{label} : "...",
                "' has size ", in_a, " in one operand and ", in_b, " in another");
    Term& narrow = in_a == 1 ? a : b;
    narrow.x = squeeze(narrow.x, Shape{narrow.dim_of(label)});
    std::erase(narrow.labels, label);
  }
}

Term contract(Term a, Term b, const Labels& needed) {
  settle_sizes(a, b);
  a = summed_to(a, needed + b.labels);
  b = summed_to(b, needed + a.labels);
  Labels batch, rows, inner, columns;
  for (char label : a.labels) {
    Labels& shared = has(needed, label) ? batch : inner;
    (has(b.labels, label) ? shared : rows).push_back(label);
  }
  for (char label : b.labels) {
    if (!has(a.labels, label)) columns.push_back(label);
  }
  const auto as_matrices = [&](const Term& term, const Labels& down, const Labels& across) {
    Shape shape = {term.sizes_of(down).numel(), term.sizes_of(across).numel()};
    if (!batch.empty()) shape.insert(0, term.sizes_of(batch).numel());
    return reshape_for_reading(term.arranged(batch + down + across), shape);
  };
  const Tensor left = as_matrices(a, rows, inner), right = as_matrices(b, inner, columns);
  Shape shape = a.sizes_of(batch + rows);
  for (int64_t size : b.sizes_of(columns)) shape.push_back(size);
  return {reshape(inner.empty() ? mul(left, right) : matmul(left, right), shape),
          batch + rows + columns};
}

Tensor contract_all(const std::vector<Term>& terms, const Labels& output) {
  Term result = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    Labels needed = output;
    for (size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    result = contract(result, terms[i], needed);
  }
  return summed_to(result, output).arranged(output);
}

/// Without an arrow: the ellipsis, then the letters that appear once, in order.
std::string implied_output(std::string_view inputs) {
  std::string output = "...";
  for (char c = 'A'; c <= 'z'; ++c) {
    if (std::count(inputs.begin(), inputs.end(), c) == 1) output.push_back(c);
  }
  return output;
}

}  // namespace

Tensor einsum(std::string_view equation, const Tensors& operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::string inputs = text.substr(0, arrow);
  const auto count = std::count(inputs.begin(), inputs.end(), ',') + 1;
  MEZZO_CHECK(count == std::ssize(operands), "einsum: '", equation, "' has ", count,
              " operands, but ", operands.size(), " were given");

  std::vector<Term> terms;
  int64_t most_unnamed = 0;
  size_t start = 0;
  for (const Tensor& x : operands) {
    const size_t comma = inputs.find(',', start);
    const std::string own = inputs.substr(start, comma - start);
    start = comma + 1;
    const Spelling subscript(own, equation);
    const int64_t unnamed = x.dim() - std::ssize(subscript.letters);
    const Labels labels = subscript.labels(unnamed);
    MEZZO_CHECK(std::ssize(labels) == x.dim(), "einsum: '", own, "' does not fit shape ",
                x.shape());
    most_unnamed = std::max(most_unnamed, unnamed);
    terms.push_back(without_repeats({x, labels}));
  }

  const Spelling output(
      arrow == std::string::npos ? implied_output(inputs) : text.substr(arrow + 2), equation);
  for (char label : output.letters) {
    MEZZO_CHECK(has(inputs, label) && output.letters.find(label) == output.letters.rfind(label),
                "einsum: '", label, "' in the output of '", equation,
                "' must appear there once, and in an input");
  }
  return contract_all(terms, output.labels(most_unnamed));
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Shape& a_dims, const Shape& b_dims) {
  const Shape left = wrap_dims("tensordot", a_dims, a.dim()),
              right = wrap_dims("tensordot", b_dims, b.dim());
  MEZZO_CHECK(left.size() == right.size() && left.size() <= std::min(a.dim(), b.dim()),
              "tensordot: dimensions ", a_dims, " of ", a.shape(), " do not pair with ", b_dims,
              " of ", b.shape());
  std::vector<Term> terms = {{a, Labels("abcdefghijkl", a.dim())},
                             {b, Labels("mnopqrstuvwx", b.dim())}};
  Labels output = terms[0].labels + terms[1].labels;
  for (int i = 0; i < left.size(); ++i) {
    const char label = terms[0].labels[left[i]];
    std::erase(output, label);
    std::erase(output, std::exchange(terms[1].labels[right[i]], label));
  }
  return contract_all(terms, output);
}

}  // namespace mezzo
