// The two things in a kernel's source that macros cannot serve: `asm` statements become calls of
// `ptx`, and each kernel gets an entry by which the driver can call it.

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
    std::string constraints, operands, zeroing;
    for (int section : {1, 2}) {
        size_t open = 0;
        for (const std::string& text : split("(" + sections[section] + ")", open, ',')) {
            std::smatch found;
            if (!std::regex_match(text, found, operand)) continue;
            constraints += found[2];
            // The plus makes the kernel itself read an input, where the access is checked.
            operands += (section == 1 ? ", " : ", +") + found[3].str();
            if (found[1] == "=") zeroing += found[3].str() + " = 0, ";
        }
    }
    if (only_copies && sections[0].find("cp.async") == std::string::npos) return "(" + zeroing + "void())";
    return "stand_in::ptx(" + sections[0] + ", \"" + constraints + "\"" + operands + ")";
}

std::string entries_of(const std::string& source) {
    static const std::regex kernel(R"(__global__\s+void\s+(?:__launch_bounds__\(([^,)]*)[^)]*\)\s*)?(\w+)\s*\()");
    std::string entries;
    for (std::sregex_iterator found(source.begin(), source.end(), kernel), end; found != end; ++found) {
        std::string name = (*found)[2], max_threads = (*found)[1].matched ? (*found)[1].str() : "1024";
        entries += "extern \"C\" const stand_in::Kernel stand_in_" + name + " = {[](void** all) { stand_in::call(" + name +
                   ", all); }, " + max_threads + ", __bss_start, _end};\n";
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
    return translated + source.substr(done) + entries_of(source);
}

}  // namespace stand_in
