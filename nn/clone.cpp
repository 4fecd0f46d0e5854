#include "mezzo/nn/clone.h"

#include <map>
#include <set>

#include "mezzo/core/copy.h"
#include "mezzo/core/random.h"
#include "mezzo/nn/built_in.h"
#include "mezzo/nn/norm.h"
#include "mezzo/nn/sequential.h"

namespace mezzo::nn {

/// Brings newly constructed modules into the state of their originals.
class Cloning {
 public:
  explicit Cloning(const Module& root) {
    for (const Module* module : root.modules()) {
      taken_.insert(module);
      for (const Member& member : module->members()) taken_.insert(member.tensor.handle().get());
    }
  }

  std::shared_ptr<Module> make(const Module& original, const Recipe& given = {}) {
    const Recipe recipe = given.make ? given : recipe_of(original);
    const std::string path = original.path();
    MEZZO_CHECK(recipe.make, "clone: there is no way to construct ", original.name(),
                path.empty() ? "" : concat(" (at ", path, ')'),
                " again; pass its constructor's arguments to clone, or let it be made from an "
                "`options` struct that it keeps");
    std::shared_ptr<Module> copy = recipe.make(original);
    MEZZO_CHECK(have_one_type(*copy, original), "clone: the arguments make a ", copy->name(),
                ", but the module is a ", original.name());
    copy->recipe_ = original.recipe_;
    follow(copy, original);
    return copy;
  }

 private:
  static bool have_one_type(const Module& a, const Module& b) { return typeid(a) == typeid(b); }

  static Recipe recipe_of(const Module& module) {
    return module.recipe_.make ? module.recipe_ : built_in_recipe(module);
  }

  void follow(const std::shared_ptr<Module>& copy, const Module& original) {
    modules_[&original] = copy;
    taken_.insert(copy.get());
    if (const auto copy_options = recipe_of(original).copy_options) copy_options(*copy, original);
    *copy->training_ = *original.training_;
    if (auto* norm = copy->as<TrackingNorm>()) norm->synchronized = original.shares_statistics();
    for (const Member& member : copy->members()) {
      MEZZO_CHECK(original.find(member.name), "clone: the new ", original.name(), " has a member '",
                  member.name, "' that the original lacks; pass the same arguments as before");
    }
    for (const Member& member : original.members())
      member.child ? follow_child(*copy, member) : follow_tensor(*copy, member);
  }

  void follow_child(Module& parent, const Member& original) {
    const Member* slot = parent.find(original.name);
    std::shared_ptr<Module> child = modules_[original.child.get()];
    if (!child && slot != nullptr && slot->child && !taken_.contains(slot->child.get()) &&
        have_one_type(*slot->child, *original.child))
      return follow(std::shared_ptr(slot->child), *original.child);

    if (!child) child = make(*original.child);
    const auto layer = std::dynamic_pointer_cast<Layer>(child);
    if (slot != nullptr) {
      parent.replace_module(original.name, child);
    } else if (auto* sequence = parent.as<Sequential>(); sequence != nullptr && layer) {
      sequence->push_back(original.name, layer);
    } else {
      parent.insert({original.name, original.kind, {}, child, true, original.accepts});
    }
  }

  void follow_tensor(Module& parent, Member member) {
    if (const Tensor original = member.tensor; original.defined()) {
      Tensor& copy = tensors_[&original.impl()];
      if (!copy.defined()) copy = new_tensor(parent, member);
      member.tensor = copy;
    }
    parent.set_tensor(std::move(member));
  }

  /// Keeps the tensor that the constructor made, as the module's code may hold a handle to it.
  Tensor new_tensor(const Module& parent, const Member& original) {
    const Member* slot = parent.find(original.name);
    const Tensor made = slot != nullptr ? slot->tensor : Tensor();
    const Tensor values = copy_of(original.tensor);
    MEZZO_CHECK(
        !made.defined() || original.kind == Member::Kind::kBuffer || made.shape() == values.shape(),
        "clone: '", original.name, "' of the new ", parent.name(), " has shape ", made.shape(),
        ", but the original has ", values.shape());
    const bool is_free = made.defined() && taken_.insert(&made.impl()).second;
    if (is_free) made.set_data(values);
    const Tensor& result = is_free ? made : values;
    result.impl().is_parameter = original.tensor.impl().is_parameter;
    return result.requires_grad_(original.tensor.requires_grad());
  }

  std::map<const Module*, std::shared_ptr<Module>> modules_;
  std::map<const TensorImpl*, Tensor> tensors_;
  /// The modules and tensors of the original, and those that stand for one of them already.
  std::set<const void*> taken_;
};

std::shared_ptr<Module> clone_by(const Module& module, const Recipe& recipe) {
  // The constructors' initial values must not shift what the program draws next.
  const DefaultGeneratorScope aside((Generator(kCPU)));
  return Cloning(module).make(module, recipe);
}

}  // namespace mezzo::nn
