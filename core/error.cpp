#include "mezzo/core/error.h"

#include <iostream>

namespace mezzo {
namespace {

std::function<void(const std::string&)>& warning_handler() {
  static std::function<void(const std::string&)> handler = [](const std::string& message) {
    std::cerr << "mezzo: warning: " << message << '\n';
  };
  return handler;
}

}  // namespace

void warn(const std::string& message) { warning_handler()(message); }

void set_warning_handler(std::function<void(const std::string&)> handler) {
  warning_handler() = std::move(handler);
}

}  // namespace mezzo
