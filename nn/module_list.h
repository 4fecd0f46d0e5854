#pragma once

#include "mezzo/nn/module.h"

/// Containers of submodules. Look their entries up in each call, and keep no handle to one, since
/// Python can add, remove and reorder them.
namespace mezzo::nn {

/// What a list and a dictionary share.
class ModuleContainer : public Module {
 public:
  struct Iterator : std::list<Member>::const_iterator {
    Child<Module> operator*() const { return Child<Module>(*operator->()); }
  };

  int64_t size() const { return std::ssize(members()); }
  bool is_empty() const { return members().empty(); }
  Iterator begin() const { return {members().begin()}; }
  Iterator end() const { return {members().end()}; }

  /// All the entries, which must be of type `M`: `for (auto block : blocks->each<Block>())`.
  template <class M>
  std::vector<Child<M>> each() const {
    std::vector<Child<M>> entries;
    for (const Member& member : members()) entries.push_back(typed<M>(member));
    return entries;
  }

 protected:
  template <class M>
  static Child<M> typed(const Member& entry) {
    if (!is_a<M>(entry.child.get())) refuse_type(entry);
    return Child<M>(entry);
  }

 private:
  [[noreturn]] static void refuse_type(const Member& entry);
};

/// Submodules that are named by their positions.
class ModuleList : public ModuleContainer {
 public:
  ModuleList() = default;
  template <std::derived_from<Module>... Modules>
  explicit ModuleList(Modules&&... modules) {
    (push_back(std::forward<Modules>(modules)), ...);
  }

  /// Constructs the entry.
  template <class M, class... Arguments>
  ModuleList& append(Arguments&&... arguments) {
    return push_back(make<M>(std::forward<Arguments>(arguments)...));
  }
  template <class M>
  ModuleList& append(const OptionsOf<M>& options) {
    return push_back(make<M>(options));
  }
  template <class M, std::integral Number>
    requires std::constructible_from<M, std::initializer_list<Number>>
  ModuleList& append(std::initializer_list<Number> sizes) {
    return push_back(std::make_shared<M>(sizes));
  }
  /// Takes a temporary module, or a shared pointer to one.
  template <class Entry>
  ModuleList& push_back(Entry&& entry) {
    register_module(std::to_string(size()), std::forward<Entry>(entry));
    return *this;
  }

  /// A negative index counts from the end. Raises unless the entry is an `M`.
  template <class M>
  Child<M> at(int64_t index) const {
    return typed<M>(entry(index));
  }
  Child<Module> operator[](int64_t index) const { return at<Module>(index); }

 private:
  const Member& entry(int64_t index) const;
};

/// Submodules under names of one's choice, in the order in which `add` put them there.
class ModuleDict : public ModuleContainer {
 public:
  template <class Entry>
  auto insert(const std::string& key, Entry&& entry) {
    return register_module(key, std::forward<Entry>(entry));
  }

  bool contains(const std::string& key) const { return find(key) != nullptr; }
  std::vector<std::string> keys() const;
  /// Raises unless there is such an entry, and it is an `M`.
  template <class M>
  Child<M> at(const std::string& key) const {
    return typed<M>(entry(key));
  }
  Child<Module> operator[](const std::string& key) const { return at<Module>(key); }

 private:
  const Member& entry(const std::string& key) const;
};

}  // namespace mezzo::nn
