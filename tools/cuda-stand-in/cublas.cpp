// libcublas: cublasGemmEx and its two batched forms, with the rules that the cuBLAS manual gives
// for their arguments. Matrices are column-major.

#include <algorithm>
#include <optional>
#include <set>

#include "machine.h"

using namespace stand_in;

namespace {

// cublasStatus_t
enum Status { SUCCESS = 0, NOT_INITIALIZED = 1, INVALID_VALUE = 7, ARCH_MISMATCH = 8, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
enum Transposition { OP_N = 0, OP_T = 1 };
enum Type { R_32F = 0, R_16F = 2, R_16BF = 14 };
enum ComputeType { COMPUTE_32F = 68, COMPUTE_32F_PEDANTIC = 69, COMPUTE_32F_FAST_TF32 = 77 };
enum MathMode { TF32_TENSOR_OP_MATH = 3, DISALLOW_REDUCED_PRECISION_REDUCTION = 16 };
constexpr int GEMM_DEFAULT = -1;

struct Handle {
    void* stream = nullptr;
    int math_mode = 0;
};

std::set<Handle*> handles;

Status refused(Status status, const std::string& why) {
    refuse("cuBLAS: " + why);
    return status;
}

// A matrix as it is stored.
struct Matrix {
    const void* start;
    int type;
    int rows, columns, leading_dimension;
    long long stride;

    size_t element_size() const { return type == R_32F ? 4 : 2; }

    uint64_t column(int batch, int index) const {
        return reinterpret_cast<uint64_t>(start) + (batch * stride + (long long)index * leading_dimension) * element_size();
    }

    uint64_t end(int batches) const { return column(batches - 1, columns - 1) + rows * element_size(); }

    bool overlaps(const Matrix& other, int batches) const {
        return column(0, 0) < other.end(batches) && other.column(0, 0) < end(batches);
    }

    bool check(int batch, Access access) const {
        if (leading_dimension == rows) return touch(column(batch, 0), size_t(rows) * columns * element_size(), access);
        for (int index = 0; index < columns; index++) {
            if (!touch(column(batch, index), rows * element_size(), access)) return false;
        }
        return true;
    }

    float get(int batch, int row, int index) const {
        uint64_t place = column(batch, index);
        if (type == R_32F) return reinterpret_cast<float*>(place)[row];
        uint16_t bits = reinterpret_cast<uint16_t*>(place)[row];
        return type == R_16F ? from_f16(bits) : from_bf16(bits);
    }

    void set(int batch, int row, int index, float value) const {
        if (type == R_32F) {
            reinterpret_cast<float*>(column(batch, index))[row] = value;
        } else {
            reinterpret_cast<uint16_t*>(column(batch, index))[row] = type == R_16F ? to_f16(value) : to_bf16(value);
        }
    }

    // op(matrix), dense and column-major. TF32 keeps ten bits of the mantissa.
    std::vector<float> operand(int batch, int transposition, bool as_tf32) const {
        std::vector<float> values(size_t(rows) * columns);
        for (int index = 0; index < columns; index++) {
            for (int row = 0; row < rows; row++) {
                uint32_t bits = __builtin_bit_cast(uint32_t, get(batch, row, index));
                size_t at = transposition == OP_N ? size_t(index) * rows + row : size_t(row) * columns + index;
                values[at] = __builtin_bit_cast(float, as_tf32 ? (bits + 0x1000) & ~0x1fffu : bits);
            }
        }
        return values;
    }
};

void multiply(const std::vector<float>& a, const std::vector<float>& b, float alpha, float beta, const Matrix& c, int batch) {
    // A card sums in many short runs, which rounds less than one long run would.
    constexpr size_t RUN = 256;
    size_t m = c.rows, k = a.size() / m;
    std::vector<float> sums(m), run(m);
    for (int column = 0; column < c.columns; column++) {
        std::fill(sums.begin(), sums.end(), 0.0f);
        for (size_t first = 0; first < k; first += RUN) {
            std::fill(run.begin(), run.end(), 0.0f);
            for (size_t inner = first; inner < std::min(first + RUN, k); inner++) {
                float factor = b[column * k + inner];
                for (size_t row = 0; row < m; row++) run[row] += a[inner * m + row] * factor;
            }
            for (size_t row = 0; row < m; row++) sums[row] += run[row];
        }
        for (size_t row = 0; row < m; row++) {
            c.set(batch, row, column, alpha * sums[row] + (beta == 0.0f ? 0.0f : beta * c.get(batch, row, column)));
        }
    }
}

}  // namespace

#define NEEDS_HANDLE                                  \
    std::lock_guard<std::recursive_mutex> guard(lock); \
    if (!handles.count(handle)) return NOT_INITIALIZED

extern "C" {

Status cublasGetProperty(int property, int* value) {
    constexpr int MAJOR_VERSION = 0, MINOR_VERSION = 1;
    *value = property == MAJOR_VERSION ? toolkit() / 1000 : property == MINOR_VERSION ? toolkit() % 1000 / 10 : 0;
    return SUCCESS;
}

Status cublasCreate_v2(Handle** handle) {
    std::lock_guard<std::recursive_mutex> guard(lock);
    if (!has_context) return refused(NOT_INITIALIZED, "no context is current");
    handles.insert(*handle = new Handle);
    return SUCCESS;
}

// STAND_IN_IGNORE_STREAM leaves the products on the default stream, as a caller that forgot this would.
Status cublasSetStream_v2(Handle* handle, void* stream) {
    NEEDS_HANDLE;
    if (!find_stream(stream)) return refused(INVALID_VALUE, "that is not a stream");
    if (!setting("STAND_IN_IGNORE_STREAM", 0)) handle->stream = stream;
    return SUCCESS;
}

Status cublasSetMathMode(Handle* handle, int math_mode) {
    NEEDS_HANDLE;
    handle->math_mode = math_mode & ~DISALLOW_REDUCED_PRECISION_REDUCTION;
    return handle->math_mode >= 0 && handle->math_mode <= TF32_TENSOR_OP_MATH ? SUCCESS : INVALID_VALUE;
}

// `within` is the operation that this is a part of, or null.
static Status gemm(Operation* within, Handle* handle, int transa, int transb, int m, int n, int k, const float* alpha,
                   const void* A, int Atype, int lda, long long strideA, const void* B, int Btype, int ldb,
                   long long strideB, const float* beta, void* C, int Ctype, int ldc, long long strideC, int batches,
                   int compute_type, int algorithm) {
    NEEDS_HANDLE;
    if (!has_context) return refused(EXECUTION_FAILED, "no context is current");
    if (has_faulted()) return EXECUTION_FAILED;
    Matrix a{A, Atype, transa == OP_N ? m : k, transa == OP_N ? k : m, lda, strideA};
    Matrix b{B, Btype, transb == OP_N ? k : n, transb == OP_N ? n : k, ldb, strideB};
    Matrix c{C, Ctype, m, n, ldc, strideC};

    if (m < 0 || n < 0 || k < 0 || batches < 0) return refused(INVALID_VALUE, "a size is negative");
    if (unsigned(transa) > OP_T || unsigned(transb) > OP_T || algorithm != GEMM_DEFAULT) {
        return refused(INVALID_VALUE, "an unknown transposition or algorithm");
    }
    if (is_device_address(uint64_t(alpha)) || is_device_address(uint64_t(beta)) || !alpha || !beta) {
        return refused(INVALID_VALUE, "alpha and beta must be on the host");
    }
    for (const Matrix& matrix : {a, b, c}) {
        if (matrix.leading_dimension < std::max(1, matrix.rows)) return refused(INVALID_VALUE, "a leading dimension is less than its matrix's rows");
        if (uint64_t(matrix.start) % matrix.element_size()) return refused(INVALID_VALUE, "a misaligned matrix");
    }
    bool is_f32 = Atype == R_32F && Btype == R_32F && Ctype == R_32F;
    bool is_half = (Atype == R_16F || Atype == R_16BF) && Btype == Atype && (Ctype == Atype || Ctype == R_32F);
    bool computes_f32 = compute_type == COMPUTE_32F || compute_type == COMPUTE_32F_PEDANTIC;
    if (!((is_f32 || is_half) && computes_f32) && !(is_f32 && compute_type == COMPUTE_32F_FAST_TF32)) {
        return refused(NOT_SUPPORTED, "these types do not go together");
    }
    if (Atype == R_16BF && architecture() < 80) return refused(ARCH_MISMATCH, "bf16 needs sm_80");
    if (m == 0 || n == 0 || batches == 0) return SUCCESS;
    if (k == 0) return refused(NOT_SUPPORTED, "an empty sum is not known");
    if (c.overlaps(a, batches) || c.overlaps(b, batches) || (batches > 1 && c.end(1) > c.column(1, 0))) {
        return refused(INVALID_VALUE, "a result overlaps a factor, or another result");
    }

    bool as_tf32 = compute_type == COMPUTE_32F_FAST_TF32 || (compute_type == COMPUTE_32F && handle->math_mode == TF32_TENSOR_OP_MATH);
    // Older cards have no TF32, and compute in f32.
    as_tf32 = as_tf32 && architecture() >= 80;
    std::optional<Operation> operation;
    if (!within) operation.emplace(find_stream(handle->stream), "product", "cublasGemm");
    for (int batch = 0; batch < batches; batch++) {
        bool is_sound = a.check(batch, Access::read) && b.check(batch, Access::read) &&
                        (*beta == 0.0f || c.check(batch, Access::read)) && c.check(batch, Access::write);
        if (!is_sound) return EXECUTION_FAILED;
        if (mode() != Mode::compute) continue;
        multiply(a.operand(batch, transa, as_tf32), b.operand(batch, transb, as_tf32), *alpha, *beta, c, batch);
    }
    return SUCCESS;
}

Status cublasGemmStridedBatchedEx(Handle* handle, int transa, int transb, int m, int n, int k, const float* alpha,
                                  const void* A, int Atype, int lda, long long strideA, const void* B, int Btype,
                                  int ldb, long long strideB, const float* beta, void* C, int Ctype, int ldc,
                                  long long strideC, int batches, int compute_type, int algorithm) {
    return gemm(nullptr, handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B, Btype, ldb, strideB, beta, C,
                Ctype, ldc, strideC, batches, compute_type, algorithm);
}

// The three arrays of pointers are on the device. The manual wants the results apart from each other, and
// each pointer aligned to 16 bytes if k is a multiple of 8, or to 4 bytes if it is even.
Status cublasGemmBatchedEx(Handle* handle, int transa, int transb, int m, int n, int k, const float* alpha,
                           const void* const* A, int Atype, int lda, const void* const* B, int Btype, int ldb,
                           const float* beta, void* const* C, int Ctype, int ldc, int batches, int compute_type,
                           int algorithm) {
    NEEDS_HANDLE;
    if (has_faulted()) return EXECUTION_FAILED;
    Operation operation(find_stream(handle->stream), "product", "cublasGemm");
    for (const void* array : {(const void*)A, (const void*)B, (const void*)C}) {
        if (!is_device_address(uint64_t(array))) return refused(INVALID_VALUE, "an array of pointers is not on the device");
        if (!touch(uint64_t(array), batches * sizeof(void*), Access::read)) return EXECUTION_FAILED;
    }
    if (mode() == Mode::idle) return SUCCESS;
    if (std::set<void*>(C, C + batches).size() < size_t(batches)) return refused(INVALID_VALUE, "a result is named twice");
    uint64_t alignment = k % 8 == 0 ? 16 : k % 2 == 0 ? 4 : 1;
    for (int at = 0; at < batches; at++) {
        if ((uint64_t(A[at]) | uint64_t(B[at]) | uint64_t(C[at])) % alignment) return refused(INVALID_VALUE, "a misaligned matrix");
        Status status = gemm(&operation, handle, transa, transb, m, n, k, alpha, A[at], Atype, lda, 0, B[at], Btype, ldb, 0,
                             beta, C[at], Ctype, ldc, 0, 1, compute_type, algorithm);
        if (status != SUCCESS) return status;
    }
    return SUCCESS;
}

Status cublasGemmEx(Handle* handle, int transa, int transb, int m, int n, int k, const float* alpha, const void* A,
                    int Atype, int lda, const void* B, int Btype, int ldb, const float* beta, void* C, int Ctype,
                    int ldc, int compute_type, int algorithm) {
    return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, A, Atype, lda, 0, B, Btype, ldb, 0, beta, C,
                                      Ctype, ldc, 0, 1, compute_type, algorithm);
}
}
