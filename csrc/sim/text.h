// Taking lines of the listing apart.
#pragma once

#include <charconv>
#include <string_view>
#include <utility>
#include <vector>

#include "sim/support.h"

namespace tr8::sim {

inline std::string_view trim(std::string_view text) {
  const auto first = text.find_first_not_of(" \t");
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(" \t") + 1 - first);
}

// What stands before and after the first `separator`, trimmed.
inline std::pair<std::string_view, std::string_view> cut(std::string_view text, std::string_view separator) {
  const auto at = text.find(separator);
  if (at == std::string_view::npos) return {trim(text), ""};
  return {trim(text.substr(0, at)), trim(text.substr(at + separator.size()))};
}

// Removes `prefix` and `suffix` if both are there.
inline bool unwrap(std::string_view& text, std::string_view prefix, std::string_view suffix = "") {
  if (text.size() < prefix.size() + suffix.size() || !text.starts_with(prefix) || !text.ends_with(suffix)) return false;
  text = text.substr(prefix.size(), text.size() - prefix.size() - suffix.size());
  return true;
}

// Splits at the commas and spaces that no bracket encloses.
inline std::vector<std::string_view> split_words(std::string_view text) {
  std::vector<std::string_view> words;
  int depth = 0;
  for (std::size_t start = 0, end = 0; end <= text.size(); ++end) {
    if (end == text.size() || (depth == 0 && (text[end] == ' ' || text[end] == ','))) {
      if (end > start) words.push_back(text.substr(start, end - start));
      start = end + 1;
    } else if (text[end] == '(' || text[end] == '[') {
      ++depth;
    } else if (text[end] == ')' || text[end] == ']') {
      --depth;
    }
  }
  return words;
}

template <class Integer = unsigned>
Integer parse_integer(std::string_view text, int base = 10) {
  std::string_view digits = text;
  const bool negative = unwrap(digits, "-");
  if (unwrap(digits, "0x")) base = 16;
  u64 value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc{} || end != digits.end()) fault("cannot read '", text, "' as a number");
  return static_cast<Integer>(negative ? -value : value);
}

}  // namespace tr8::sim
