// libnvrtc: compiles a kernel's source, unchanged, for the CPU. Its "cubin" names a shared library
// in a cache beside this one.

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "machine.h"
#include "translate.h"

using namespace stand_in;
namespace fs = std::filesystem;

namespace {

// nvrtcResult
enum Result { SUCCESS = 0, INVALID_INPUT = 3, INVALID_PROGRAM = 4, INVALID_OPTION = 5, COMPILATION = 6 };

// Those of CUDA 12.9 and 13.0.
std::vector<int> architectures() {
    if (toolkit() < 13000) return {50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120, 121};
    return {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};
}

struct Program {
    // The source and its headers, by name.
    std::map<std::string, std::string> files;
    std::string name, log, cubin;
};

fs::path own_folder() {
    Dl_info info;
    dladdr(reinterpret_cast<void*>(own_folder), &info);
    return fs::canonical(info.dli_fname).parent_path();
}

std::string read(const fs::path& path) {
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
}

// For the shell.
std::string quote(const std::string& text) {
    std::string all = "'";
    for (char c : text) all += c == '\'' ? std::string("'\\''") : std::string(1, c);
    return all + "'";
}

fs::path cache_entry(const std::string& key, const char* extension) {
    return own_folder() / "cache" / (std::to_string(std::hash<std::string>()(key)) + extension);
}

// Makes `link` point to the program's library. Programs that are the same after preprocessing, as most
// are for two architectures or after a change to a header that they do not include, share one library.
bool compile(Program& program, int architecture, const fs::path& link) {
    fs::path work = link.string() + "." + std::to_string(gettid());
    fs::create_directories(work);
    for (auto& [name, text] : program.files) std::ofstream(work / name) << text;
    fs::copy(own_folder() / "device.h", work / "stand_in_device.h");
    auto run = [&](const std::string& command) {
        return std::system(("cd " + quote(work) + " && " + command + " 2>>log").c_str()) == 0;
    };
    // Like NVRTC without an include path, it finds none of the system's headers.
    std::string define = " -D__CUDA_ARCH__=" + std::to_string(10 * architecture);
    bool is_done = run("g++ -E -P -nostdinc -x c++ " + quote(program.name) + define + " -o preprocessed");
    std::string preprocessed = read(work / "preprocessed");
    fs::path library = cache_entry(preprocessed + std::to_string(mode() == Mode::compute), ".so");
    if (is_done && !fs::exists(library)) {
        std::ofstream(work / "translated.cpp") << translate(preprocessed, mode() != Mode::compute);
        // Linked in a step of its own, so that the sanitizers' own libraries stay out.
        is_done = run("g++ -c -std=c++17 -O2 -fPIC -fno-math-errno -fno-strict-aliasing -fsanitize=thread,alignment "
                      "--param tsan-instrument-func-entry-exit=0 -DSTAND_IN_KERNEL -include stand_in_device.h translated.cpp") &&
                  run("g++ -shared -Wl,-Bsymbolic translated.o " + quote(own_folder() / "../driver/libcuda.so.1") + " -o library");
        if (is_done) fs::rename(work / "library", library);
    }
    if (is_done) {
        fs::create_symlink(library.filename(), work / "link");
        fs::rename(work / "link", link);
    }
    program.log = read(work / "log");
    fs::remove_all(work);
    return is_done;
}

}  // namespace

extern "C" {

Result nvrtcVersion(int* major, int* minor) {
    *major = toolkit() / 1000;
    *minor = toolkit() % 1000 / 10;
    return SUCCESS;
}

Result nvrtcGetNumSupportedArchs(int* count) {
    *count = architectures().size();
    return SUCCESS;
}

Result nvrtcGetSupportedArchs(int* supported) {
    for (int architecture : architectures()) *supported++ = architecture;
    return SUCCESS;
}

Result nvrtcCreateProgram(Program** program, const char* source, const char* name, int count,
                          const char* const* headers, const char* const* header_names) {
    if (!program || !source || count < 0 || (count > 0 && !(headers && header_names))) return INVALID_INPUT;
    *program = new Program;
    (*program)->name = name ? name : "default_program";
    (*program)->files[(*program)->name] = source;
    for (int index = 0; index < count; index++) (*program)->files[header_names[index]] = headers[index];
    return SUCCESS;
}

Result nvrtcDestroyProgram(Program** program) {
    delete *program;
    *program = nullptr;
    return SUCCESS;
}

Result nvrtcCompileProgram(Program* program, int count, const char* const* options) {
    if (!program) return INVALID_PROGRAM;
    const std::string real_architecture = "--gpu-architecture=sm_";
    Image image;
    for (std::string option : std::vector(options, options + count)) {
        if (option.rfind(real_architecture, 0) == 0) {
            image.architecture = std::atoi(option.c_str() + real_architecture.size());
        } else if (option != "--std=c++17" && option != "-lineinfo") {
            program->log = "unknown option " + option;
            return INVALID_OPTION;
        }
    }
    if (auto known = architectures(); !std::count(known.begin(), known.end(), image.architecture)) {
        program->log = "a cubin needs a real architecture that this version supports";
        return INVALID_OPTION;
    }

    std::string everything = program->name + std::to_string(mode() == Mode::compute) + std::to_string(image.architecture);
    for (auto& [name, text] : program->files) everything += name + text;
    fs::path library = cache_entry(everything, ".link");
    if (!fs::exists(library) && !compile(*program, image.architecture, library)) return COMPILATION;
    program->cubin = std::string(reinterpret_cast<char*>(&image), sizeof image) + library.string() + '\0';
    return SUCCESS;
}

Result nvrtcGetProgramLogSize(Program* program, size_t* size) {
    *size = program->log.size() + 1;
    return SUCCESS;
}

Result nvrtcGetProgramLog(Program* program, char* log) {
    std::memcpy(log, program->log.c_str(), program->log.size() + 1);
    return SUCCESS;
}

Result nvrtcGetCUBINSize(Program* program, size_t* size) {
    *size = program->cubin.size();
    return SUCCESS;
}

Result nvrtcGetCUBIN(Program* program, char* cubin) {
    std::memcpy(cubin, program->cubin.data(), program->cubin.size());
    return SUCCESS;
}
}
