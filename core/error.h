#pragma once

#include <functional>
#include <sstream>
#include <stdexcept>
#include <string>

namespace mezzo {

/// Everything that Mezzo throws. The process and the device stay usable afterwards.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};
/// An index or a dimension is out of range.
struct IndexError : Error {
  using Error::Error;
};
/// An option has a value that makes no sense, whatever the tensors are.
struct ValueError : Error {
  using Error::Error;
};
struct OutOfMemoryError : Error {
  using Error::Error;
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class Exception = Error, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Exception(concat(parts...));
}

/// Reports something that deserves attention but is no error; to stderr, unless redirected.
void warn(const std::string& message);
void set_warning_handler(std::function<void(const std::string&)> handler);

}  // namespace mezzo

// Macros, so that the message costs nothing while the condition holds.
#define MEZZO_CHECK_AS(Exception, condition, ...) \
  ((condition) ? void() : ::mezzo::fail<::mezzo::Exception>(__VA_ARGS__))
#define MEZZO_CHECK(condition, ...) MEZZO_CHECK_AS(Error, condition, __VA_ARGS__)
