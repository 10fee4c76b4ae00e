// The three things in a kernel's source that macros cannot serve: `asm` statements become calls of
// `ptx`, dynamic shared memory gets a place, and each kernel gets an entry by which the driver can call it.

#include "translate.h"

#include <regex>
#include <vector>

namespace stand_in {
namespace {

// Cuts what is between the parenthesis at `open` and its partner at each `separator` that is outside
// strings and inner parentheses. Moves `open` past the partner.
std::vector<std::string> split(const std::string& text, size_t& open, char separator) {
    std::vector<std::string> parts(1);
    bool is_in_string = false;
    for (int depth = 0;;) {
        char c = text.at(++open);
        if (c == '"') is_in_string = !is_in_string;
        if (!is_in_string && c == '(') depth++;
        if (!is_in_string && c == ')' && depth-- == 0) break;
        if (!is_in_string && depth == 0 && c == separator) {
            parts.emplace_back();
        } else {
            parts.back() += c;
        }
    }
    open++;
    return parts;
}

// `sections` are the text, the outputs, the inputs and the clobbers.
std::string call_of(std::vector<std::string> sections, bool only_copies) {
    static const std::regex operand(R"re(\s*"([=+]?)(\w)"\s*(\([\s\S]*\))\s*)re");
    sections.resize(3);
    std::string constraints, operands, keeping, zeroing;
    for (int section : {1, 2}) {
        size_t open = 0;
        for (const std::string& text : split("(" + sections[section] + ")", open, ',')) {
            std::smatch found;
            if (!std::regex_match(text, found, operand)) continue;
            constraints += found[2];
            operands += (section == 1 ? ", " : ", stand_in::input") + found[3].str();
            if (section == 2) keeping += "stand_in::keep" + found[3].str() + ", ";
            if (found[1] == "=") zeroing += found[3].str() + " = 0, ";
        }
    }
    if (only_copies && sections[0].find("cp.async") == std::string::npos) return "(" + keeping + zeroing + "void())";
    return "stand_in::ptx(" + sections[0] + ", \"" + constraints + "\"" + operands + ")";
}

// The linker puts common symbols at the end of .bss, so this follows the static shared memory. No
// card has more than 227 KB.
const std::string DYNAMIC_SHARED = R"(asm(".comm dynamic_shared, 232448, 128");
extern "C" __attribute__((visibility("hidden"))) char dynamic_shared[];
)";

// Turns `extern __shared__ TYPE NAME[]` into a constant pointer.
std::string with_dynamic_shared(const std::string& source) {
    const std::string alignment = R"((?:(?:__align__|alignas)\s*\(\w+\)\s*)?)";
    static const std::regex declaration(R"(extern\s+)" + alignment + R"(__shared__\s+)" + alignment + R"(([^;\[]*\W)(\w+)\s*\[\s*\]([^;]*);)");
    return DYNAMIC_SHARED + std::regex_replace(source, declaration, "static $1 (*const $2)$3 = ($1 (*)$3)dynamic_shared;");
}

std::string entries_of(const std::string& source, const std::string& static_shared_end) {
    static const std::regex kernel(R"(__global__\s+void\s+(?:__launch_bounds__\(([^,)]*)[^)]*\)\s*)?(\w+)\s*\()");
    std::string entries;
    for (std::sregex_iterator found(source.begin(), source.end(), kernel), end; found != end; ++found) {
        std::string name = (*found)[2], max_threads = (*found)[1].matched ? (*found)[1].str() : "1024";
        entries += "extern \"C\" const stand_in::Kernel stand_in_" + name + " = {[](void** all) { stand_in::call(" + name +
                   ", all); }, " + max_threads + ", __bss_start, " + static_shared_end + "};\n";
    }
    return entries;
}

}  // namespace

std::string translate(const std::string& source, bool only_copies) {
    static const std::regex statement(R"(\basm\s*(volatile\s*)?\()");
    std::string translated;
    size_t done = 0;
    for (std::smatch found; std::regex_search(source.begin() + done, source.end(), found, statement);) {
        translated += found.prefix();
        done += found.position() + found.length() - 1;
        translated += call_of(split(source, done, ':'), only_copies);
    }
    translated += source.substr(done);
    static const std::regex dynamic(R"(extern\s[^;{]{0,40}__shared__)");
    if (!std::regex_search(source, dynamic)) return translated + entries_of(source, "_end");
    return with_dynamic_shared(translated) + entries_of(source, "dynamic_shared");
}

}  // namespace stand_in
