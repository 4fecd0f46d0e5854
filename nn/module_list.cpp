#include "mezzo/nn/module_list.h"

namespace mezzo::nn {

void ModuleContainer::refuse_type(const Member& entry) {
  fail("the entry '", entry.name, "' is a ", entry.child ? entry.child->name() : "tensor",
       ", which is not the type that was asked for");
}

const Member& ModuleList::entry(int64_t index) const {
  MEZZO_CHECK_AS(IndexError, index >= -size() && index < size(), "ModuleList: index ", index,
                 " is out of range for ", size(), " modules");
  return *std::next(members().begin(), index < 0 ? index + size() : index);
}

std::vector<std::string> ModuleDict::keys() const {
  std::vector<std::string> names;
  for (const Member& member : members()) names.push_back(member.name);
  return names;
}

const Member& ModuleDict::entry(const std::string& key) const {
  MEZZO_CHECK_AS(IndexError, contains(key), "ModuleDict: there is no module '", key, "'");
  return *find(key);
}

}  // namespace mezzo::nn
