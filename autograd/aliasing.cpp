#include "mezzo/autograd/aliasing.h"

#include "mezzo/autograd/higher_order.h"
#include "mezzo/autograd/hooks.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/lookup.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"

namespace mezzo::autograd {
namespace {

/// Where a view lies in its base, which holds as well in any memory that is laid out like the base.
struct Window {
  Layout base, view;

  static Window of(const Tensor& view, const Tensor& base) {
    Window window{base.layout(), view.layout()};
    window.view.offset -= std::exchange(window.base.offset, 0);
    return window;
  }

  Tensor new_base(const Tensor& like) const {
    return empty({base.span() + 1}, like.dtype(), like.device()).alias(base);
  }
};

/// Runs `change`, which gives `tensor` a new producer, and lets `retain_grad` follow it there.
template <class Change>
void change_producer(const Tensor& tensor, const Change& change) {
  const bool retained = retains_grad(tensor);
  if (retained) hooks_at(history_of(tensor).producer).retained.reset();
  change();
  if (retained) retain_grad(tensor);
}

}  // namespace

void mark_view(const Tensor& view, const Tensor& source) {
  const History* parent = source.impl().history.get();
  const bool of_view = parent != nullptr && parent->base.defined();
  History& history = history_of(view);
  history.base = of_view ? parent->base : source;
  history.follows_base = is_grad_enabled() && (!of_view || parent->follows_base);
  if (const History* base = history.base.impl().history.get()) history.rewrites = base->rewrites;
}

void spread_into(const Tensor& view, const Tensor& values) {
  const Layout& layout = view.layout();
  if (!layout.may_overlap()) return copy(view, values);
  const Tensor memory = view.alias({{layout.span() + 1}, {1}, layout.offset});
  const Tensor addresses = empty(memory.shape(), kInt64, view.device());
  store(addresses, value_of(Operand::coordinate(0)));
  const Shape flat = {view.numel()};
  scatter_add_into(
      memory, {"view", 0, views::reshape(addresses.alias({layout.shape, layout.strides}), flat)},
      views::reshape(values, flat));
}

void mark_if_view(const Tensor& result, const Tensors& sources) {
  const auto source = std::ranges::find_if(sources, [&](const Tensor& x) {
    return x.defined() && x.storage() == result.storage() && x.dtype() == result.dtype();
  });
  if (source != sources.end()) mark_view(result, *source);
}

const Tensor& detach_(const Tensor& tensor) {
  if (is_leaf(tensor)) return tensor.requires_grad_(false);
  history_of(tensor) = {.rewrites = history_of(tensor).rewrites + 1};
  return tensor;
}

void check_writable(const char* op, const Tensor& target, bool taped) {
  const History* history = target.impl().history.get();
  if (history == nullptr) return;
  const bool is_view = history->base.defined();
  MEZZO_CHECK(!is_view || !target.layout().may_overlap(), op,
              ": cannot write to a view whose elements overlap in memory; clone it first");
  if (!is_grad_enabled()) return;
  MEZZO_CHECK(
      !is_view || history->follows_base || !taped, op,
      ": a view that was made under no_grad cannot be written in place while gradients are ",
      "recorded");
  const Tensor& owner = history->follows_base ? history->base : target;
  MEZZO_CHECK(!owner.requires_grad() || !is_leaf(owner), op, ": ", is_view ? "a view of " : "",
              "a leaf tensor that requires grad cannot be written in place; use no_grad");
}

void adopt_history(const Tensor& target, const Tensor& result) {
  if (!result.requires_grad()) return;
  History& history = history_of(target);
  if (!history.base.defined()) {
    change_producer(target, [&] { history.producer = edge_of(result); });
    ++history.rewrites;
    return;
  }
  const Tensor& base = history.base;
  const auto backward = [window = Window::of(target, base)](const Tensor& grad,
                                                            const Needs& needs) {
    const auto cut = [window, clears = bool{needs[0]}](const Tensors& whole) {
      const Tensor outside = window.new_base(whole[0]);
      copy(outside, whole[0]);
      const Tensor inside = copy_of(outside.alias(window.view));
      if (clears) fill(outside.alias(window.view), 0);
      return Tensors{outside, inside};
    };
    const auto join = [window](const Tensors& parts) {
      const Tensor whole = window.new_base(parts[parts[0].defined() ? 0 : 1]);
      store(whole, value_of(Operand::optional(parts[0], 0)));
      store(whole.alias(window.view), value_of(Operand::optional(parts[1], 0)));
      return Tensors{whole};
    };
    return tape_backward() ? taped_linear({grad}, cut, join) : cut({grad});
  };
  adopt_history(base, record("write_through_view", base.detach(), {base, result}, backward));
}

void set_producer(const Tensor& view, Edge producer) {
  change_producer(view, [&] { history_of(view).producer = std::move(producer); });
}

void refresh_view(const Tensor& view) {
  History& history = history_of(view);
  const Tensor& base = history.base;
  if (!base.requires_grad()) return;
  const uint64_t rewrites = history_of(base).rewrites;
  if (history.producer.node && history.rewrites == rewrites) return;
  history.rewrites = rewrites;
  const Window window = Window::of(view, base);
  const auto pick = [window](const Tensor& like_base) {
    const Tensor whole = window.new_base(like_base);
    copy(whole, like_base);
    return whole.alias(window.view);
  };
  const auto spread = [window](const Tensor& grad) {
    Tensor whole = window.new_base(grad);
    fill(whole.alias({{window.base.span() + 1}, {1}}), 0);
    const Tensor part = views::distinct(whole.alias(window.view));
    spread_into(part, sum_to(part.shape(), value_of(grad), grad.dtype()));
    return whole;
  };
  change_producer(view, [&] {
    attach("view", {&view, 1}, {&base, 1}, as_backward(linear_backward(spread, pick)),
           /*reusable=*/true);
  });
}

}  // namespace mezzo::autograd
