// libcuda: the calls of the CUDA Driver API that a build makes, with the rules that its manual
// gives for their arguments. Any other call is a missing symbol.

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iterator>
#include <map>
#include <set>

#include "threads.h"

using namespace stand_in;

namespace {

// CUresult
enum Result {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    LAUNCH_FAILED = 719,
};

struct Event {
    bool is_recorded = false;
    Clock clock;
    std::chrono::steady_clock::time_point time;
};

struct Module {
    // Null for an image from NVIDIA's compiler, which only an idle card takes.
    void* library;
    std::string path;
};

struct Function {
    std::string name;
    const Kernel* kernel;
    long static_shared_bytes;
    long max_dynamic_shared_bytes;
};

// The shared memory that a block may have without asking for more, and all that may be static.
constexpr long DEFAULT_SHARED_BYTES = 48 << 10;

// The most that a block can ask for, by "Technical Specifications per Compute Capability" in the
// CUDA C++ Programming Guide.
int max_shared_bytes() {
    int sm = architecture();
    int kilobytes = sm < 70 ? 48 : sm < 75 ? 96 : sm == 75 ? 64 : sm == 80 || sm == 87 ? 163 : sm >= 90 && sm < 120 ? 227 : 99;
    return kilobytes << 10;
}

// The size of the static variables in a kernel's body, by the symbols of its library.
long static_shared_bytes(const std::string& path, const std::string& kernel) {
    std::ifstream file(path, std::ios::binary | std::ios::ate);
    std::string elf(file.tellg(), 0), prefix = "_ZZ" + std::to_string(kernel.size()) + kernel + "E";
    file.seekg(0).read(elf.data(), elf.size());
    auto* header = reinterpret_cast<const Elf64_Ehdr*>(elf.data());
    auto* sections = reinterpret_cast<const Elf64_Shdr*>(&elf[header->e_shoff]);
    auto* table = std::find_if(sections, sections + header->e_shnum, [](auto& section) { return section.sh_type == SHT_SYMTAB; });
    auto* symbols = reinterpret_cast<const Elf64_Sym*>(&elf[table->sh_offset]);
    long bytes = 0;
    for (auto* symbol = symbols; symbol < symbols + table->sh_size / sizeof *symbol; symbol++) {
        bool is_local = elf.compare(sections[table->sh_link].sh_offset + symbol->st_name, prefix.size(), prefix) == 0;
        if (is_local && sections[symbol->st_shndx].sh_type == SHT_NOBITS) bytes += symbol->st_size;
    }
    return bytes;
}

bool is_initialized = false;
char the_context;
std::set<Event*> events;
// The sizes of page-locked allocations, by their addresses.
std::map<char*, size_t> pinned;

Result refused(Result result, const std::string& why) {
    refuse(why);
    return result;
}

Result outcome() { return has_faulted() ? LAUNCH_FAILED : SUCCESS; }

bool is_pinned(void* pointer) {
    auto next = pinned.upper_bound(static_cast<char*>(pointer));
    return next != pinned.begin() && pointer < std::prev(next)->first + std::prev(next)->second;
}

Result query(const Clock& clock) {
    if (!has_finished(clock)) return NOT_READY;
    host_has_seen(clock);
    return outcome();
}

// Writes a real cubin into the folder in STAND_IN_CUBINS, where a test can take it apart.
void keep_cubin(const Elf64_Ehdr* elf) {
    static int count = 0;
    const char* folder = std::getenv("STAND_IN_CUBINS");
    if (!folder) return;
    size_t size = std::max(elf->e_shoff + elf->e_shnum * elf->e_shentsize, elf->e_phoff + elf->e_phnum * elf->e_phentsize);
    std::ofstream(std::string(folder) + "/" + std::to_string(count++) + ".cubin").write(reinterpret_cast<const char*>(elf), size);
}

}  // namespace

#define LOCKED std::lock_guard<std::recursive_mutex> guard(lock)
#define NEEDS_DEVICE(device)                    \
    LOCKED;                                     \
    if (!is_initialized) return NOT_INITIALIZED; \
    if (device < 0 || device >= setting("STAND_IN_CARDS", 1)) return INVALID_DEVICE
#define NEEDS_CONTEXT                                                                               \
    LOCKED;                                                                                         \
    if (!has_context) return refused(INVALID_CONTEXT, std::string(__func__) + " without a context"); \
    if (has_faulted()) return LAUNCH_FAILED
#define NEEDS_STREAM(handle)             \
    NEEDS_CONTEXT;                       \
    Stream* stream = find_stream(handle); \
    if (!stream) return refused(INVALID_HANDLE, std::string(__func__) + " on what is not a stream")
#define NEEDS_EVENT(event) \
    if (!events.count(event)) return refused(INVALID_HANDLE, std::string(__func__) + " on what is not an event")

extern "C" {

// STAND_IN_INIT_RESULT imitates a driver that does not start.
Result cuInit(unsigned flags) {
    LOCKED;
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    if (flags != 0) return INVALID_VALUE;
    if (visible && !*visible) return NO_DEVICE;
    Result result = Result(setting("STAND_IN_INIT_RESULT", SUCCESS));
    is_initialized = result == SUCCESS;
    return result;
}

Result cuDriverGetVersion(int* version) {
    *version = setting("STAND_IN_DRIVER", 13000);
    return SUCCESS;
}

// NVIDIA's NVRTC asks for the driver's cache this way, and compiles afresh without it.
Result cuGetExportTable(const void**, const void*) { return NOT_FOUND; }

Result cuGetErrorString(Result, const char** text) {
    *text = "an error of the stand-in";
    return SUCCESS;
}

Result cuDeviceGetCount(int* count) {
    NEEDS_DEVICE(0);
    *count = setting("STAND_IN_CARDS", 1);
    return SUCCESS;
}

Result cuDeviceGet(int* device, int ordinal) {
    NEEDS_DEVICE(ordinal);
    *device = ordinal;
    return SUCCESS;
}

Result cuDeviceGetName(char* name, int size, int device) {
    NEEDS_DEVICE(device);
    std::snprintf(name, size, "Stand-in");
    return SUCCESS;
}

Result cuDeviceGetPCIBusId(char* id, int size, int device) {
    NEEDS_DEVICE(device);
    std::snprintf(id, size, "0000:%02d:00.0", device);
    return SUCCESS;
}

Result cuDeviceTotalMem_v2(size_t* bytes, int device) {
    NEEDS_DEVICE(device);
    *bytes = total_memory();
    return SUCCESS;
}

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
    NEEDS_DEVICE(device);
    const std::map<int, int> known = {
        {1, 1024},                   // MAX_THREADS_PER_BLOCK
        {2, 1024},                   // MAX_BLOCK_DIM_X
        {3, 1024},                   // MAX_BLOCK_DIM_Y
        {4, 64},                     // MAX_BLOCK_DIM_Z
        {5, INT32_MAX},              // MAX_GRID_DIM_X
        {6, 65535},                  // MAX_GRID_DIM_Y
        {7, 65535},                  // MAX_GRID_DIM_Z
        {8, DEFAULT_SHARED_BYTES},   // MAX_SHARED_MEMORY_PER_BLOCK
        {10, WARP},                  // WARP_SIZE
        {16, 132},                   // MULTIPROCESSOR_COUNT
        {18, 0},                     // INTEGRATED
        {75, architecture() / 10},   // COMPUTE_CAPABILITY_MAJOR
        {76, architecture() % 10},   // COMPUTE_CAPABILITY_MINOR
        {97, max_shared_bytes()},    // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    };
    if (!known.count(attribute)) return refused(INVALID_VALUE, "unknown attribute " + std::to_string(attribute));
    *value = known.at(attribute);
    return SUCCESS;
}

Result cuDevicePrimaryCtxRetain(void** context, int device) {
    NEEDS_DEVICE(device);
    // On a real card a context takes memory, which the rank that owns the card would lack.
    if (card >= 0 && card != device) return refused(INVALID_DEVICE, "this process already uses another card");
    card = device;
    *context = &the_context;
    return SUCCESS;
}

Result cuCtxSetCurrent(void* context) {
    if (context && context != &the_context) return INVALID_CONTEXT;
    has_context = context;
    return SUCCESS;
}

Result cuCtxGetCurrent(void** context) {
    *context = has_context ? &the_context : nullptr;
    return SUCCESS;
}

Result cuCtxSynchronize() {
    NEEDS_CONTEXT;
    host_waits_for_all();
    return outcome();
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
    NEEDS_CONTEXT;
    *free = free_memory();
    *total = total_memory();
    return SUCCESS;
}

Result cuMemAlloc_v2(uint64_t* address, size_t bytes) {
    NEEDS_CONTEXT;
    if (bytes == 0) return INVALID_VALUE;
    *address = allocate(bytes);
    return *address ? SUCCESS : OUT_OF_MEMORY;
}

Result cuMemFree_v2(uint64_t address) {
    NEEDS_CONTEXT;
    host_waits_for_all();
    return release(address) ? SUCCESS : refused(INVALID_VALUE, "cuMemFree of what was not allocated");
}

Result cuMemAllocHost_v2(void** pointer, size_t bytes) {
    NEEDS_CONTEXT;
    *pointer = std::aligned_alloc(4096, (bytes + 4095) / 4096 * 4096);
    pinned[static_cast<char*>(*pointer)] = bytes;
    return *pointer ? SUCCESS : OUT_OF_MEMORY;
}

Result cuMemFreeHost(void* pointer) {
    LOCKED;
    if (!pinned.erase(static_cast<char*>(pointer))) return INVALID_VALUE;
    std::free(pointer);
    return SUCCESS;
}

Result cuMemcpyHtoDAsync_v2(uint64_t to, const void* from, size_t bytes, void* handle) {
    NEEDS_STREAM(handle);
    Operation operation(stream, "upload", "cuMemcpyHtoDAsync");
    if (touch(to, bytes, Access::write) && mode() != Mode::idle) std::memcpy(reinterpret_cast<void*>(to), from, bytes);
    return outcome();
}

Result cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t bytes, void* handle) {
    NEEDS_STREAM(handle);
    // A copy to pageable memory returns only when it is done.
    if (!is_pinned(to)) wait_until_finished(stream->clock);
    Operation operation(stream, "download", "cuMemcpyDtoHAsync");
    if (touch(from, bytes, Access::copy_out)) std::memcpy(to, reinterpret_cast<void*>(from), bytes);
    return outcome();
}

Result cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, void* handle) {
    NEEDS_STREAM(handle);
    if (to < from + bytes && from < to + bytes) return refused(INVALID_VALUE, "a copy overlaps itself");
    Operation operation(stream, "copy", "cuMemcpyDtoDAsync");
    if (touch(from, bytes, Access::copy_out) && touch(to, bytes, Access::write) && mode() != Mode::idle) {
        std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes);
    }
    return outcome();
}

Result cuMemsetD8Async(uint64_t to, unsigned char value, size_t bytes, void* handle) {
    NEEDS_STREAM(handle);
    Operation operation(stream, "memset", "cuMemsetD8Async");
    if (touch(to, bytes, Access::write) && mode() != Mode::idle) std::memset(reinterpret_cast<void*>(to), value, bytes);
    return outcome();
}

Result cuStreamCreate(void** handle, unsigned flags) {
    NEEDS_CONTEXT;
    constexpr unsigned NON_BLOCKING = 1;
    if (flags > NON_BLOCKING) return INVALID_VALUE;
    *handle = create_stream(flags != NON_BLOCKING);
    return SUCCESS;
}

Result cuStreamQuery(void* handle) {
    NEEDS_STREAM(handle);
    return query(stream->clock);
}

Result cuStreamSynchronize(void* handle) {
    NEEDS_STREAM(handle);
    host_has_seen(stream->clock);
    return outcome();
}

// STAND_IN_IGNORE_WAIT=N passes over the Nth call, as a caller that forgot it would.
Result cuStreamWaitEvent(void* handle, Event* event, unsigned) {
    NEEDS_STREAM(handle);
    NEEDS_EVENT(event);
    static long calls = 0;
    if (++calls != setting("STAND_IN_IGNORE_WAIT", 0)) merge(stream->clock, event->clock);
    return SUCCESS;
}

Result cuEventCreate(Event** event, unsigned) {
    NEEDS_CONTEXT;
    events.insert(*event = new Event);
    return SUCCESS;
}

Result cuEventRecord(Event* event, void* handle) {
    NEEDS_STREAM(handle);
    NEEDS_EVENT(event);
    *event = {true, stream->clock, std::chrono::steady_clock::now()};
    return SUCCESS;
}

Result cuEventQuery(Event* event) {
    LOCKED;
    NEEDS_EVENT(event);
    return query(event->clock);
}

Result cuEventSynchronize(Event* event) {
    LOCKED;
    NEEDS_EVENT(event);
    host_has_seen(event->clock);
    return outcome();
}

Result cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
    LOCKED;
    NEEDS_EVENT(start);
    NEEDS_EVENT(end);
    if (!start->is_recorded || !end->is_recorded) return INVALID_HANDLE;
    if (!has_finished(start->clock) || !has_finished(end->clock)) return NOT_READY;
    *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
    return SUCCESS;
}

Result cuEventDestroy_v2(Event* event) {
    LOCKED;
    NEEDS_EVENT(event);
    events.erase(event);
    delete event;
    return SUCCESS;
}

Result cuModuleLoadData(Module** module, const void* image) {
    NEEDS_CONTEXT;
    if (mode() == Mode::idle && std::memcmp(image, ELFMAG, SELFMAG) == 0) {
        keep_cubin(static_cast<const Elf64_Ehdr*>(image));
        *module = new Module{nullptr, ""};
        return SUCCESS;
    }
    Image header;
    if (std::memcmp(image, header.magic, sizeof header.magic) != 0) return refused(INVALID_IMAGE, "not an image from the stand-in's NVRTC");
    std::memcpy(&header, image, sizeof header);
    // Machine code runs on its own minor version and on the later ones of its major version.
    if (header.architecture / 10 != architecture() / 10 || header.architecture > architecture()) return NO_BINARY_FOR_GPU;
    const char* path = static_cast<const char*>(image) + sizeof header;
    void* library = dlopen(path, RTLD_NOW);
    if (!library) return refused(INVALID_IMAGE, dlerror());
    *module = new Module{library, path};
    return SUCCESS;
}

Result cuModuleGetFunction(Function** function, Module* module, const char* name) {
    NEEDS_CONTEXT;
    void* kernel = module->library ? dlsym(module->library, (std::string("stand_in_") + name).c_str()) : nullptr;
    if (module->library && !kernel) return NOT_FOUND;
    long shared = kernel ? static_shared_bytes(module->path, name) : 0;
    if (shared > DEFAULT_SHARED_BYTES) return refused(INVALID_IMAGE, std::string(name) + ": more than 48 KB of static shared memory");
    *function = new Function{name, static_cast<const Kernel*>(kernel), shared, DEFAULT_SHARED_BYTES - shared};
    return SUCCESS;
}

Result cuFuncSetAttribute(Function* function, int attribute, int value) {
    NEEDS_CONTEXT;
    constexpr int MAX_DYNAMIC_SHARED_SIZE_BYTES = 8, PREFERRED_SHARED_MEMORY_CARVEOUT = 9;
    if (attribute == PREFERRED_SHARED_MEMORY_CARVEOUT) return value >= -1 && value <= 100 ? SUCCESS : INVALID_VALUE;
    if (attribute != MAX_DYNAMIC_SHARED_SIZE_BYTES) return refused(INVALID_VALUE, "unknown attribute " + std::to_string(attribute));
    if (value < 0 || function->static_shared_bytes + value > max_shared_bytes()) {
        return refused(INVALID_VALUE, function->name + ": more shared memory than the card has");
    }
    function->max_dynamic_shared_bytes = value;
    return SUCCESS;
}

Result cuLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                      unsigned block_y, unsigned block_z, unsigned dynamic_shared_bytes, void* handle,
                      void** parameters, void** extra) {
    NEEDS_STREAM(handle);
    uint64_t threads = uint64_t(block_x) * block_y * block_z;
    unsigned max_threads = function->kernel ? function->kernel->max_threads : 1024;
    bool grid_fits = grid_x && grid_y && grid_z && grid_x <= INT32_MAX && grid_y <= 65535 && grid_z <= 65535;
    if (!grid_fits || threads == 0 || threads > max_threads || block_z > 64) {
        return refused(INVALID_VALUE, function->name + ": the grid or the block is empty or too large");
    }
    if (extra) return refused(INVALID_VALUE, "`extra` is not known");
    if (dynamic_shared_bytes > function->max_dynamic_shared_bytes) {
        return refused(INVALID_VALUE, function->name + ": more dynamic shared memory than cuFuncSetAttribute has allowed");
    }
    Operation operation(stream, "kernel", function->name);
    if (mode() != Mode::idle) run_kernel(*function->kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, dynamic_shared_bytes, parameters);
    // As on a card, a kernel's fault shows in a later call.
    return SUCCESS;
}

// CUlaunchAttribute and CUlaunchConfig.
struct LaunchAttribute {
    int id;
    alignas(8) char value[64];
};
struct LaunchConfig {
    unsigned grid[3], block[3], dynamic_shared_bytes;
    void* stream;
    const LaunchAttribute* attributes;
    unsigned attribute_count;
};

Result cuLaunchKernelEx(const LaunchConfig* config, Function* function, void** parameters, void** extra) {
    constexpr int PROGRAMMATIC_STREAM_SERIALIZATION = 6;
    auto& [grid, block, shared_bytes, stream, attributes, count] = *config;
    for (unsigned at = 0; at < count; at++) {
        if (attributes[at].id != PROGRAMMATIC_STREAM_SERIALIZATION) return refused(INVALID_VALUE, "an unknown launch attribute");
        if (architecture() < 90) return refused(INVALID_VALUE, "a programmatic dependent launch needs sm_90");
    }
    return cuLaunchKernel(function, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared_bytes, stream, parameters, extra);
}
}
