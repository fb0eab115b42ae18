// Refusals of bad input. They reach Python as ValueError.
#pragma once

#include <sstream>
#include <stdexcept>

namespace tr8 {

template <class... Parts>
[[noreturn, gnu::cold]] void refuse(const Parts&... parts) {
  std::ostringstream message;
  ((message << "tr8: ") << ... << parts);
  throw std::invalid_argument(message.str());
}

template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) refuse(parts...);
}

}  // namespace tr8
