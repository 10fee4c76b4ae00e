// Runs a kernel, and checks each of its accesses to memory.
//
// Two threads race on shared memory if one writes what the other touches, with no __syncthreads()
// in between. That is found from the accesses themselves, whatever order the fibers ran in.

#include "threads.h"

#include <ucontext.h>

namespace stand_in {

alignas(64) char stacks[MAX_THREADS][STACK];

namespace {

// The smallest access that is told apart from its neighbours.
constexpr size_t CELL = 2;
constexpr uint16_t SEVERAL = 0xffff;

// Where a fiber goes on. The compiler's own jumps take a fraction of the time of the C library's.
using Place = void* [5];

// It may not be in the function that saves the place.
[[noreturn, gnu::noinline]] void jump(Place place) { __builtin_longjmp(place, 1); }

enum class State { ready, at_barrier, at_instruction, finished };

struct Copy {
    uint32_t address;
    size_t size;
    uint64_t group;
    std::array<char, 16> bytes;
};

struct Thread {
    Place place;
    bool has_stack = false;
    Index index;
    State state;
    const void* instruction;
    const void* operands;
    void (*execute)(const void*, const Lanes&);
    std::vector<Copy> copies;
    uint64_t committed_groups = 0;
};

// What is known of some shared memory. A phase lasts from one barrier to the next.
struct Cell {
    uint64_t written_in = 0, read_in = 0;
    uint16_t writer = 0, reader = 0;
    bool awaits_copy = false;
};

Thread threads[MAX_THREADS];
Place scheduler, launcher;
std::vector<Cell> cells;
uint64_t phase = 0, first_phase_of_block = 0;

const Kernel* kernel;
void** parameters;
Index grid, block, current_block;
unsigned current;
size_t shared_size;
const bool computes = mode() == Mode::compute;

void yield(State state) {
    threads[current].state = state;
    if (!__builtin_setjmp(threads[current].place)) jump(scheduler);
}

void fiber() {
    for (;;) {
        kernel->run(parameters);
        yield(State::finished);
    }
}

// swapcontext would cost a system call at each switch, so a context only gives a fiber its stack.
[[gnu::noinline]] void start_fiber() {
    threads[current].has_stack = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[current];
    context.uc_stack.ss_size = STACK;
    context.uc_link = nullptr;
    makecontext(&context, fiber, 0);
    setcontext(&context);
}

void resume(unsigned thread) {
    current = thread;
    if (__builtin_setjmp(scheduler)) return;
    if (threads[current].has_stack) jump(threads[current].place);
    start_fiber();
}

// Runs a warp until each of its lanes has finished or waits at a barrier.
void run_warp(unsigned first, unsigned end) {
    for (;;) {
        unsigned waiting = 0;
        for (unsigned thread = first; thread < end; thread++) {
            if (threads[thread].state == State::ready) resume(thread);
            waiting += threads[thread].state == State::at_instruction;
        }
        if (waiting == 0) return;
        if (waiting < WARP) trap("only some lanes of a warp reach an instruction that needs them all");
        Lanes lanes;
        for (unsigned lane = 0; lane < WARP; lane++) {
            Thread& thread = threads[first + lane];
            if (thread.instruction != threads[first].instruction) trap("the lanes of a warp are at different instructions");
            lanes[lane] = thread.operands;
            thread.state = State::ready;
        }
        threads[first].execute(threads[first].instruction, lanes);
    }
}

void run_block() {
    unsigned count = block.x * block.y * block.z;
    for (unsigned thread = 0; thread < count; thread++) {
        threads[thread].index = {thread % block.x, thread / block.x % block.y, thread / block.x / block.y};
        threads[thread].state = State::ready;
    }
    first_phase_of_block = phase + 1;
    for (bool goes_on = true; goes_on;) {
        phase++;
        for (unsigned first = 0; first < count; first += WARP) run_warp(first, std::min(first + WARP, count));
        goes_on = false;
        for (unsigned thread = 0; thread < count; thread++) {
            if (threads[thread].state == State::finished && !threads[thread].copies.empty()) {
                trap("a thread ends before its asynchronous copies");
            }
            if (threads[thread].state != State::at_barrier) continue;
            threads[thread].state = State::ready;
            goes_on = true;
        }
    }
}

void run_grid() {
    for (unsigned z = 0; z < grid.z; z++) {
        for (unsigned y = 0; y < grid.y; y++) {
            for (unsigned x = 0; x < grid.x; x++) {
                current_block = {x, y, z};
                run_block();
            }
        }
    }
}

void touch_shared(size_t address, size_t bytes, bool writes, uint16_t thread) {
    if (address + bytes > shared_size) trap("an access is outside shared memory");
    if (!computes) return;
    for (size_t at = address / CELL; at * CELL < address + bytes; at++) {
        Cell& cell = cells[at];
        if (cell.awaits_copy) trap("shared memory is used while an asynchronous copy to it is under way");
        bool follows_a_write = cell.written_in == phase && cell.writer != thread;
        bool follows_a_read = cell.read_in == phase && cell.reader != thread;
        if (follows_a_write || (writes && follows_a_read)) trap("two threads race on shared memory: a barrier is missing");
        if (writes) {
            cell.written_in = phase;
            cell.writer = thread;
        } else {
            if (cell.written_in < first_phase_of_block) trap("shared memory is read before this block has written it");
            cell.reader = follows_a_read ? SEVERAL : thread;
            cell.read_in = phase;
        }
    }
}

void mark_copy(const Copy& copy, bool is_under_way) {
    for (size_t at = 0; at < copy.size; at += CELL) cells[(copy.address + at) / CELL].awaits_copy = is_under_way;
}

}  // namespace

void check(const void* pointer, size_t bytes, bool writes) {
    auto address = reinterpret_cast<uint64_t>(pointer);
    if (address - reinterpret_cast<uint64_t>(stacks[current]) < STACK) return;
    uint64_t in_shared = address - reinterpret_cast<uint64_t>(kernel->shared_start);
    if (in_shared <= shared_size) return touch_shared(in_shared, bytes, writes, current);
    if (!touch(address, bytes, writes ? Access::write : Access::read)) trap("");
}

void run_kernel(const Kernel& own, Index grid_size, Index block_size, size_t dynamic_shared_bytes, void** own_parameters) {
    kernel = &own;
    grid = grid_size;
    block = block_size;
    parameters = own_parameters;
    shared_size = kernel->shared_end - kernel->shared_start + dynamic_shared_bytes;
    cells.assign(shared_size / CELL + 1, {});
    if (!__builtin_setjmp(launcher)) run_grid();
}

// The fibers are left where they stand. After a fault no kernel runs again.
void trap(const std::string& what) {
    fault(what);
    jump(launcher);
}

Index thread_index() { return threads[current].index; }
Index block_index() { return current_block; }
Index block_size() { return block; }
Index grid_size() { return grid; }

void synchronize_block() {
    if (computes) yield(State::at_barrier);
}

void with_warp(const void* instruction, const void* own, void (*execute)(const void*, const Lanes&)) {
    if (!computes) return;
    threads[current].instruction = instruction;
    threads[current].operands = own;
    threads[current].execute = execute;
    yield(State::at_instruction);
}

unsigned shuffle_xor(unsigned mask, unsigned value, unsigned distance) {
    if (mask != 0xffffffffu || distance >= WARP) trap("only shuffles within a whole warp are known");
    struct Shuffle {
        unsigned value, distance;
        mutable unsigned result;
    } own{value, distance, value};
    static const char instruction = 0;
    with_warp(&instruction, &own, [](const void*, const Lanes& lanes) {
        auto of = [&](unsigned lane) { return static_cast<const Shuffle*>(lanes[lane]); };
        for (unsigned lane = 0; lane < WARP; lane++) of(lane)->result = of(lane ^ of(lane)->distance)->value;
    });
    return own.result;
}

unsigned long shared_address(const void* pointer) {
    size_t address = static_cast<const char*>(pointer) - kernel->shared_start;
    if (address >= shared_size) trap("a pointer is taken for shared memory, but points elsewhere");
    return address;
}

const char* read_shared(uint32_t address, size_t bytes, unsigned lane) {
    const char* place = kernel->shared_start + address;
    if (reinterpret_cast<uint64_t>(place) % bytes) trap("a misaligned address in shared memory");
    touch_shared(address, bytes, false, current / WARP * WARP + lane);
    return place;
}

void start_copy(uint32_t address, const void* source, size_t bytes, size_t source_bytes) {
    auto from = reinterpret_cast<uint64_t>(source), to = reinterpret_cast<uint64_t>(kernel->shared_start + address);
    if (from % bytes || to % bytes || source_bytes > bytes) trap("an asynchronous copy is misaligned, or too long");
    if (source_bytes > 0 && !touch(from, source_bytes, Access::read)) trap("");
    touch_shared(address, bytes, true, current);
    if (!computes) return;
    Copy copy{address, bytes, threads[current].committed_groups, {}};
    std::memcpy(copy.bytes.data(), source, source_bytes);
    mark_copy(copy, true);
    threads[current].copies.push_back(copy);
}

void commit_copies() { threads[current].committed_groups++; }

void finish_copies(unsigned pending) {
    std::vector<Copy>& copies = threads[current].copies;
    auto copy = copies.begin();
    for (; copy != copies.end() && copy->group + pending < threads[current].committed_groups; ++copy) {
        mark_copy(*copy, false);
        touch_shared(copy->address, copy->size, true, current);
        std::memcpy(const_cast<char*>(kernel->shared_start) + copy->address, copy->bytes.data(), copy->size);
    }
    copies.erase(copies.begin(), copy);
}

}  // namespace stand_in

// What -fsanitize=thread and -fsanitize=alignment make a kernel call.
extern "C" {

#define ACCESSES(BYTES)                                                               \
    void __tsan_read##BYTES(void* pointer) { stand_in::check(pointer, BYTES, false); } \
    void __tsan_write##BYTES(void* pointer) { stand_in::check(pointer, BYTES, true); }
ACCESSES(1)
ACCESSES(2)
ACCESSES(4)
ACCESSES(8)
ACCESSES(16)

void __tsan_read_range(void* pointer, size_t bytes) { stand_in::check(pointer, bytes, false); }
void __tsan_write_range(void* pointer, size_t bytes) { stand_in::check(pointer, bytes, true); }
void __tsan_init() {}
void __ubsan_handle_type_mismatch_v1(void*, void*) { stand_in::trap("a misaligned address"); }
}
