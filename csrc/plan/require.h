// Refusals of bad input. They reach Python as RuntimeError: the stable ABI keeps no other type.
#pragma once

#include <sstream>
#include <stdexcept>

namespace tr8 {

template <class... Parts>
[[noreturn, gnu::cold]] void refuse(const Parts&... parts) {
  std::ostringstream message;
  ((message << "tr8: ") << ... << parts);
  throw std::runtime_error(message.str());
}

template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) refuse(parts...);
}

}  // namespace tr8
