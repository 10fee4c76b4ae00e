#pragma once

#include <string>

namespace stand_in {

// Turns preprocessed CUDA C++ into C++ for `device.h`. With `only_copies`, every `asm` statement but
// an asynchronous copy is dropped, and the compiler then drops the arithmetic that depends on it.
std::string translate(const std::string& source, bool only_copies);

}  // namespace stand_in
