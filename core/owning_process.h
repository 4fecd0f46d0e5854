#pragma once

#include <unistd.h>

#include <memory>
#include <string_view>

#include "mezzo/core/error.h"

namespace mezzo {

/// The process that made an object. A forked child has a copy of the object but none of its
/// threads, so it would wait for them for ever.
class OwningProcess {
 public:
  bool is_current() const { return getpid() == id_; }
  void check(std::string_view what) const {
    MEZZO_CHECK(is_current(), what, " cannot be used in a forked process, as its threads are in ",
                "the parent");
  }

 private:
  pid_t id_ = getpid();
};

/// `make_shared` for an object with threads. A forked child abandons its copy, as destroying that
/// would wait for them. Python's garbage collector may drop it there at any time.
template <class T, class... Arguments>
std::shared_ptr<T> make_owned_by_process(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [owner = OwningProcess()](T* object) {
            if (owner.is_current()) delete object;
          }};
}

}  // namespace mezzo
