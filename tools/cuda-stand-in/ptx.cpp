// The PTX instructions that a kernel may write as `asm`, from the chapter "Instruction Set" of the
// PTX ISA manual. Any other is a fault.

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
    // A constraint's letter for each operand, or n for a literal number.
    const char* kinds;
    int oldest_architecture;
    void (*execute)(const Call&);
};

struct Instruction {
    const Definition* definition;
    // The number of the `asm` operand, or the literal.
    std::vector<unsigned> arguments;
};

template <typename T>
T Call::get(size_t index) const {
    T value;
    std::memcpy(&value, operands[instruction.arguments[index]].place, sizeof value);
    return value;
}

template <typename T>
void Call::set(size_t index, T value) const {
    std::memcpy(operands[instruction.arguments[index]].place, &value, sizeof value);
}

const Call& of_lane(const Lanes& lanes, unsigned lane) { return *static_cast<const Call*>(lanes[lane]); }

// Element 0 of a register is its low half.
float element(uint32_t pair, unsigned index) { return from_bf16(pair >> 16 * index); }

// cvt d, a, b: a goes to the upper half.
void convert_pair(const Call& call) {
    call.set<uint32_t>(0, uint32_t(to_bf16(call.get<float>(1))) << 16 | to_bf16(call.get<float>(2)));
}

void multiply_add_pairs(const Call& call) {
    uint32_t result = 0;
    for (unsigned half = 0; half < 2; half++) {
        auto operand = [&](size_t index) { return element(call.get<uint32_t>(index), half); };
        result |= uint32_t(to_bf16(std::fma(operand(1), operand(2), operand(3)))) << 16 * half;
    }
    call.set(0, result);
}

void power_of_two(const Call& call) {
    float power = std::exp2(call.get<float>(1));
    call.set(0, std::fpclassify(power) == FP_SUBNORMAL ? 0.0f : power);
}

// cp.async [dst], [src], cp-size, src-size
void copy_asynchronously(const Call& call) {
    if (call.instruction.arguments[2] != 16) trap("cp.async.cg copies 16 bytes");
    start_copy(call.get<uint32_t>(0), call.get<const void*>(1), 16, call.get<uint32_t>(3));
}

// Lanes 8m to 8m + 7 give the rows of matrix m. Four successive lanes receive a row, two elements
// each; with .trans, a column.
template <bool TRANSPOSED>
void load_matrices(const Call& call) {
    with_warp(&call.instruction, &call, [](const void*, const Lanes& lanes) {
        uint16_t matrices[4][8][8];
        for (unsigned lane = 0; lane < WARP; lane++) {
            std::memcpy(matrices[lane / 8][lane % 8], read_shared(of_lane(lanes, lane).get<uint32_t>(4), 16, lane), 16);
        }
        for (unsigned lane = 0; lane < WARP; lane++) {
            for (unsigned matrix = 0; matrix < 4; matrix++) {
                auto at = [&](unsigned along) -> uint32_t {
                    return TRANSPOSED ? matrices[matrix][along][lane / 4] : matrices[matrix][lane / 4][along];
                };
                of_lane(lanes, lane).set<uint32_t>(matrix, at(lane % 4 * 2) | at(lane % 4 * 2 + 1) << 16);
            }
        }
    });
}

// mma d[4], a[4], b[2], c[4], by "Matrix Fragments for mma.m16n8k16 with floating point type".
void multiply_matrices(const Call& call) {
    with_warp(&call.instruction, &call, [](const void*, const Lanes& lanes) {
        float a[16][16], b[16][8];
        for (unsigned lane = 0; lane < WARP; lane++) {
            unsigned group = lane >> 2, in_group = lane % 4;
            for (unsigned i = 0; i < 8; i++) {
                unsigned row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
                unsigned column = in_group * 2 + (i & 1) + (i >= 4 ? 8 : 0);
                a[row][column] = element(of_lane(lanes, lane).get<uint32_t>(4 + i / 2), i % 2);
            }
            for (unsigned i = 0; i < 4; i++) {
                unsigned row = in_group * 2 + (i & 1) + (i >= 2 ? 8 : 0);
                b[row][group] = element(of_lane(lanes, lane).get<uint32_t>(8 + i / 2), i % 2);
            }
        }
        for (unsigned lane = 0; lane < WARP; lane++) {
            for (unsigned i = 0; i < 4; i++) {
                unsigned row = (lane >> 2) + (i >= 2 ? 8 : 0), column = lane % 4 * 2 + (i & 1);
                float sum = of_lane(lanes, lane).get<float>(10 + i);
                for (unsigned k = 0; k < 16; k++) sum += a[row][k] * b[k][column];
                of_lane(lanes, lane).set(i, sum);
            }
        }
    });
}

const Definition DEFINITIONS[] = {
    {"cvt.rn.bf16x2.f32", "rff", 80, convert_pair},
    {"fma.rn.bf16x2", "rrrr", 80, multiply_add_pairs},
    {"ex2.approx.ftz.f32", "ff", 20, power_of_two},
    {"cp.async.cg.shared.global", "rlnr", 80, copy_asynchronously},
    {"cp.async.wait_all", "", 80, [](const Call&) { finish_copies(); }},
    {"ldmatrix.sync.aligned.m8n8.x4.shared.b16", "rrrrr", 75, load_matrices<false>},
    {"ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16", "rrrrr", 75, load_matrices<true>},
    {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", "ffffrrrrrrffff", 80, multiply_matrices},
};

// Null with `why` set if it is not a valid one.
const Instruction* parse(const std::string& text, const char* constraints, const Operand* operands, std::string& why) {
    size_t opcode_end = text.find_first_of(" ;");
    Instruction parsed{nullptr, {}};
    for (const Definition& definition : DEFINITIONS) {
        if (text.substr(0, opcode_end) == definition.opcode) parsed.definition = &definition;
    }
    why = "an instruction that is unknown, or newer than the card: " + text;
    if (!parsed.definition || architecture() < parsed.definition->oldest_architecture) return nullptr;

    why = "the operands do not suit " + text;
    std::string kinds, rest = text.substr(opcode_end);
    std::regex argument("(%?)([0-9]+)");
    for (std::sregex_iterator found(rest.begin(), rest.end(), argument), end; found != end; ++found) {
        unsigned number = std::stoul((*found)[2]);
        bool is_literal = (*found)[1].length() == 0;
        if (!is_literal && number >= std::strlen(constraints)) return nullptr;
        if (!is_literal && operands[number].size != (constraints[number] == 'l' ? 8 : 4)) return nullptr;
        kinds += is_literal ? 'n' : constraints[number];
        parsed.arguments.push_back(number);
    }
    return kinds == parsed.definition->kinds ? new Instruction(parsed) : nullptr;
}

}  // namespace

void run_ptx(const char* text, const char* constraints, const Operand* operands) {
    static std::unordered_map<const char*, const Instruction*> known;
    const Instruction*& instruction = known[text];
    if (!instruction) {
        std::string why;
        instruction = parse(text, constraints, operands, why);
        if (!instruction) trap(why);
    }
    instruction->definition->execute({*instruction, operands});
}

}  // namespace stand_in
