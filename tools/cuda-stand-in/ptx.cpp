// The PTX instructions that a kernel may write as `asm`, from the chapter "Instruction Set" of the
// PTX ISA manual. Any other is a fault.

#include <algorithm>
#include <cmath>
#include <regex>
#include <unordered_map>

#include "threads.h"

namespace stand_in {
namespace {

struct Instruction;

// An instruction with one thread's operands, which are numbered in the order of its text.
struct Call {
    const Instruction& instruction;
    const Operand* operands;

    template <typename T>
    T get(size_t index) const;
    template <typename T>
    void set(size_t index, T value) const;
};

struct Definition {
    const char* opcode;
    // A constraint's letter for each operand, where n is a constant. A constant also serves for r.
    const char* kinds;
    int oldest_architecture;
    void (*execute)(const Call&);
};

struct Argument {
    bool is_literal;
    // The literal, or the number of the `asm` operand.
    uint64_t number;
};

struct Instruction {
    const Definition* definition;
    std::vector<Argument> arguments;
};

template <typename T>
T Call::get(size_t index) const {
    const Argument& argument = instruction.arguments[index];
    T value;
    std::memcpy(&value, argument.is_literal ? &argument.number : operands[argument.number].place, sizeof value);
    return value;
}

template <typename T>
void Call::set(size_t index, T value) const {
    std::memcpy(operands[instruction.arguments[index].number].place, &value, sizeof value);
}

const Call& of_lane(const Lanes& lanes, unsigned lane) { return *static_cast<const Call*>(lanes[lane]); }

struct Bf16 {
    static float widen(uint16_t bits) { return from_bf16(bits); }
    static uint16_t round(float value) { return to_bf16(value); }
};

struct F16 {
    static float widen(uint16_t bits) { return from_f16(bits); }
    static uint16_t round(double value) { return to_f16(value); }
};

// Element 0 of a register is its low half.
template <typename Half>
float element(uint32_t pair, unsigned index) {
    return Half::widen(pair >> 16 * index);
}

template <typename Half>
void round_one(const Call& call) {
    call.set<uint16_t>(0, Half::round(call.get<float>(1)));
}

// cvt d, a, b: a goes to the upper half.
template <typename Half>
void round_pair(const Call& call) {
    call.set<uint32_t>(0, uint32_t(Half::round(call.get<float>(1))) << 16 | Half::round(call.get<float>(2)));
}

// d = function(a, b, ...), for the low halves and for the high halves.
template <typename Half, typename Function>
void on_pairs(const Call& call, Function function) {
    uint32_t result = 0;
    for (unsigned half = 0; half < 2; half++) {
        auto operand = [&](size_t index) -> double { return element<Half>(call.get<uint32_t>(index), half); };
        result |= uint32_t(Half::round(function(operand))) << 16 * half;
    }
    call.set(0, result);
}

template <typename Half>
void multiply_add_pairs(const Call& call) {
    on_pairs<Half>(call, [](auto operand) { return operand(1) * operand(2) + operand(3); });
}

void add_pairs(const Call& call) {
    on_pairs<F16>(call, [](auto operand) { return operand(1) + operand(2); });
}

void join_halves(const Call& call) { call.set<uint32_t>(0, call.get<uint16_t>(1) | uint32_t(call.get<uint16_t>(2)) << 16); }

void split_halves(const Call& call) {
    uint32_t pair = call.get<uint32_t>(2);
    call.set<uint16_t>(0, pair);
    call.set<uint16_t>(1, pair >> 16);
}

void permute_bytes(const Call& call) { call.set(0, permute(call.get<uint32_t>(1), call.get<uint32_t>(2), call.get<uint32_t>(3))); }

// What .ftz does to inputs and results.
float flushed(float value) { return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0f, value) : value; }

void power_of_two(const Call& call) { call.set(0, flushed(std::exp2(call.get<float>(1)))); }

void reciprocal(const Call& call) { call.set(0, flushed(1.0f / flushed(call.get<float>(1)))); }

// cp.async [dst], [src], cp-size, src-size
void copy_asynchronously(const Call& call) {
    if (call.get<uint32_t>(2) != 16) trap("cp.async.cg copies 16 bytes");
    start_copy(call.get<uint32_t>(0), call.get<const void*>(1), 16, call.get<uint32_t>(3));
}

void wait_for_all_copies(const Call&) {
    commit_copies();
    finish_copies(0);
}

// Lanes 8m to 8m + 7 give the rows of matrix m. Four successive lanes receive a row, two elements
// each; with .trans, a column.
template <unsigned COUNT, bool TRANSPOSED>
void load_matrices(const Call& call) {
    with_warp(&call.instruction, &call, [](const void*, const Lanes& lanes) {
        uint16_t matrices[COUNT][8][8];
        for (unsigned lane = 0; lane < 8 * COUNT; lane++) {
            std::memcpy(matrices[lane / 8][lane % 8], read_shared(of_lane(lanes, lane).get<uint32_t>(COUNT), 16, lane), 16);
        }
        for (unsigned lane = 0; lane < WARP; lane++) {
            for (unsigned matrix = 0; matrix < COUNT; matrix++) {
                auto at = [&](unsigned along) -> uint32_t {
                    return TRANSPOSED ? matrices[matrix][along][lane / 4] : matrices[matrix][lane / 4][along];
                };
                of_lane(lanes, lane).set<uint32_t>(matrix, at(lane % 4 * 2) | at(lane % 4 * 2 + 1) << 16);
            }
        }
    });
}

// mma d[4], a[K / 4], b[K / 8], c[4], by "Matrix Fragments for mma.m16n8k8" and "Matrix Fragments for
// mma.m16n8k16 with floating point type". The first is the second's part with k below 8.
template <typename Half, unsigned K>
void multiply_matrices(const Call& call) {
    with_warp(&call.instruction, &call, [](const void*, const Lanes& lanes) {
        constexpr unsigned A = 4, B = A + K / 4, C = B + K / 8;
        float a[16][K], b[K][8], sums[16][8];
        for (unsigned lane = 0; lane < WARP; lane++) {
            const Call& call = of_lane(lanes, lane);
            unsigned group = lane >> 2, first = lane % 4 * 2;
            for (unsigned i = 0; i < K / 4; i++) {
                uint32_t pair = call.get<uint32_t>(A + i);
                for (unsigned half : {0, 1}) a[group + i % 2 * 8][first + i / 2 * 8 + half] = element<Half>(pair, half);
            }
            for (unsigned i = 0; i < K / 8; i++) {
                uint32_t pair = call.get<uint32_t>(B + i);
                for (unsigned half : {0, 1}) b[first + i * 8 + half][group] = element<Half>(pair, half);
            }
            for (unsigned i = 0; i < 4; i++) sums[group + i / 2 * 8][first + i % 2] = call.get<float>(C + i);
        }
        for (unsigned row = 0; row < 16; row++) {
            for (unsigned k = 0; k < K; k++) {
                for (unsigned column = 0; column < 8; column++) sums[row][column] += a[row][k] * b[k][column];
            }
        }
        for (unsigned lane = 0; lane < WARP; lane++) {
            for (unsigned i = 0; i < 4; i++) of_lane(lanes, lane).set(i, sums[(lane >> 2) + i / 2 * 8][lane % 4 * 2 + i % 2]);
        }
    });
}

const Definition DEFINITIONS[] = {
    {"cvt.rn.bf16.f32", "hf", 80, round_one<Bf16>},
    {"cvt.rn.bf16x2.f32", "rff", 80, round_pair<Bf16>},
    {"cvt.rn.f16.f32", "hf", 10, round_one<F16>},
    {"cvt.rn.f16x2.f32", "rff", 80, round_pair<F16>},
    {"cvt.f32.f16", "fh", 10, [](const Call& call) { call.set(0, from_f16(call.get<uint16_t>(1))); }},
    {"fma.rn.bf16x2", "rrrr", 80, multiply_add_pairs<Bf16>},
    {"fma.rn.f16x2", "rrrr", 53, multiply_add_pairs<F16>},
    {"add.rn.f16x2", "rrr", 53, add_pairs},
    {"mov.b32", "rhh", 10, join_halves},
    {"mov.b32", "hhr", 10, split_halves},
    {"prmt.b32", "rrrr", 20, permute_bytes},
    {"ex2.approx.ftz.f32", "ff", 20, power_of_two},
    {"rcp.approx.ftz.f32", "ff", 20, reciprocal},
    {"cp.async.cg.shared.global", "rlnr", 80, copy_asynchronously},
    {"cp.async.commit_group", "", 80, [](const Call&) { commit_copies(); }},
    {"cp.async.wait_group", "n", 80, [](const Call& call) { finish_copies(call.get<uint32_t>(0)); }},
    {"cp.async.wait_all", "", 80, wait_for_all_copies},
    // Kernels run one after the other here, so there is nothing to wait for.
    {"griddepcontrol.wait", "", 90, [](const Call&) {}},
    {"griddepcontrol.launch_dependents", "", 90, [](const Call&) {}},
    {"ldmatrix.sync.aligned.m8n8.x2.shared.b16", "rrr", 75, load_matrices<2, false>},
    {"ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16", "rrr", 75, load_matrices<2, true>},
    {"ldmatrix.sync.aligned.m8n8.x4.shared.b16", "rrrrr", 75, load_matrices<4, false>},
    {"ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16", "rrrrr", 75, load_matrices<4, true>},
    {"mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32", "ffffrrrffff", 75, multiply_matrices<F16, 8>},
    {"mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32", "ffffrrrffff", 80, multiply_matrices<Bf16, 8>},
    {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "ffffrrrrrrffff", 80, multiply_matrices<F16, 16>},
    {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", "ffffrrrrrrffff", 80, multiply_matrices<Bf16, 16>},
};

bool suits(const std::string& given, const std::string& wanted) {
    auto serves = [](char given, char wanted) { return given == wanted || (given == 'n' && wanted == 'r'); };
    return std::equal(given.begin(), given.end(), wanted.begin(), wanted.end(), serves);
}

// Null with `why` set if it is not a valid one.
const Instruction* parse(const std::string& text, const char* constraints, const Operand* operands, std::string& why) {
    size_t opcode_end = std::min(text.find_first_of(" ;"), text.size());
    std::string kinds, rest = text.substr(opcode_end), unsuitable = "the operands do not suit " + text;
    std::vector<Argument> arguments;
    static const std::regex argument("(%?)(0x[0-9a-fA-F]+|[0-9]+)");
    why = unsuitable;
    for (std::sregex_iterator found(rest.begin(), rest.end(), argument), end; found != end; ++found) {
        uint64_t number = std::stoul((*found)[2], nullptr, 0);
        bool is_literal = (*found)[1].length() == 0;
        if (!is_literal && number >= std::strlen(constraints)) return nullptr;
        char kind = is_literal ? 'n' : constraints[number];
        if (!is_literal && operands[number].size != (kind == 'l' ? 8 : kind == 'h' ? 2 : 4)) return nullptr;
        kinds += kind;
        arguments.push_back({is_literal, number});
    }

    why = "an instruction that is unknown, or newer than the card: " + text;
    for (const Definition& definition : DEFINITIONS) {
        if (text.substr(0, opcode_end) != definition.opcode || architecture() < definition.oldest_architecture) continue;
        if (suits(kinds, definition.kinds)) return new Instruction{&definition, arguments};
        why = unsuitable;
    }
    return nullptr;
}

}  // namespace

void run_ptx(const char* text, const char* constraints, const Operand* operands) {
    // A kernel spends much of its time here, and the table is faster than the map behind it.
    static std::pair<const char*, const Instruction*> recent[4096];
    auto& [recent_text, instruction] = recent[reinterpret_cast<uintptr_t>(text) / 8 % std::size(recent)];
    if (recent_text != text) {
        static std::unordered_map<const char*, const Instruction*> known;
        std::string why;
        if (!known[text]) known[text] = parse(text, constraints, operands, why);
        if (!known[text]) trap(why);
        recent_text = text;
        instruction = known[text];
    }
    // Inputs are copies on the stack. An output may lie in shared or device memory.
    for (const Operand* operand = operands; operand->place; operand++) check_output(*operand);
    instruction->definition->execute({*instruction, operands});
}

}  // namespace stand_in
