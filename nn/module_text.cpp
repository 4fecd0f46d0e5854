// How modules are named: in print, and in the errors that they raise.

#include <cxxabi.h>

#include "mezzo/nn/built_in.h"
#include "mezzo/nn/call_scope.h"

namespace mezzo::nn {
namespace {

template <class T>
std::string argument_text(const T& value) {
  if constexpr (std::is_same_v<T, std::monostate>) {
    return "none";
  } else if constexpr (std::is_same_v<T, std::optional<int64_t>>) {
    return value ? concat(*value) : "none";
  } else if constexpr (std::ranges::range<T> && !std::is_same_v<T, std::string>) {
    std::string text;
    for (const auto& entry : value) text += (text.empty() ? "" : ", ") + argument_text(entry);
    return '[' + text + ']';
  } else {
    return concat(std::boolalpha, value);
  }
}

void print_tree(std::ostream& out, const Module& module, const std::string& indent) {
  out << module.name() << '(' << module.extra_repr();
  const Named<Module*> children = module.named_children();
  for (const auto& [name, child] : children) {
    out << '\n' << indent << "  (" << name << "): ";
    print_tree(out, *child, indent + "  ");
  }
  out << (children.empty() ? "" : '\n' + indent) << ')';
}

}  // namespace

std::string Module::name() const {
  if (const auto layer = describe_layer(*this)) return layer->name;
  const std::unique_ptr<char, void (*)(void*)> whole(
      abi::__cxa_demangle(typeid(*this).name(), nullptr, nullptr, nullptr), std::free);
  std::string name;
  int depth = 0;
  for (const char letter : std::string_view(whole ? whole.get() : typeid(*this).name())) {
    depth += static_cast<int>(letter == '<');
    if (depth == 0) letter == ':' ? name.clear() : name.push_back(letter);
    depth -= static_cast<int>(letter == '>');
  }
  return name;
}

std::string Module::extra_repr() const {
  std::string text;
  for (const auto& [name, value] : describe_layer(*this).value_or(LayerDescription()).arguments) {
    text += concat(text.empty() ? "" : ", ", name, '=',
                   std::visit([](const auto& held) { return argument_text(held); }, value));
  }
  return text;
}

std::ostream& operator<<(std::ostream& out, const Module& module) {
  print_tree(out, module, "");
  return out;
}

std::string Module::path() const {
  const auto parent = parent_.lock();
  if (!parent) return "";
  for (const Member& member : (*parent)->members()) {
    if (member.child.get() == this) return join_path((*parent)->path(), member.name);
  }
  return "";
}

void Module::add_path_to(Error& error) const {
  constexpr std::string_view kOpening = " (in the module ";
  const std::string message = error.what(), where = path();
  if (where.empty() || message.find(kOpening) != std::string::npos) return;
  static_cast<std::runtime_error&>(error) =
      std::runtime_error(concat(message, kOpening, where, ", a ", name(), ')'));
}

}  // namespace mezzo::nn
