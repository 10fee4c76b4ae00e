#pragma once

#include <string>

namespace stand_in {

// Turns preprocessed CUDA C++ into C++ for `device.h`. With `only_copies`, every `asm` statement but
// an asynchronous copy is dropped: its inputs are still read, and its outputs are zeros.
std::string translate(const std::string& source, bool only_copies);

}  // namespace stand_in
