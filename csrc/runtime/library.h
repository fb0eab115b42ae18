// Functions of a shared library that PyTorch has already loaded. tr8 links no GPU runtime and loads none: a second HIP
// runtime in the process would break multi-GPU use.
#pragma once

#include <string>

namespace tr8 {

// Looks in the loaded library whose file name begins with `library`. Throws if either is missing.
void* find_symbol(const std::string& library, const char* symbol);

template <class Function>
Function* find_function(const std::string& library, const char* symbol) {
  return reinterpret_cast<Function*>(find_symbol(library, symbol));
}

}  // namespace tr8
