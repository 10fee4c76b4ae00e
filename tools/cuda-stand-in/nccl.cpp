// libnccl: sums and broadcasts between the stand-in's processes, with the rules that the NCCL manual
// gives. The ranks meet in a temporary folder, where each leaves a file for every operation.

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <set>
#include <thread>

#include "machine.h"

using namespace stand_in;

namespace {

// ncclResult_t
enum Result { SUCCESS = 0, CUDA_ERROR = 1, SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4, INVALID_USAGE = 5 };
enum Type { UINT8 = 1, FLOAT32 = 7 };
constexpr int SUM = 0;

struct Id {
    char folder[128];
};

struct Communicator {
    std::string folder;
    int rank, ranks;
    long meetings = 0;
    bool hangs = false;

    std::string file(long meeting, int of) const { return folder + "/" + std::to_string(meeting) + "-" + std::to_string(of); }

    // Every rank's bytes. A real call returns at once, but then the card waits just as long.
    std::vector<std::string> meet(const std::string& own) {
        std::string path = file(++meetings, rank);
        std::ofstream(path + ".partial", std::ios::binary) << own;
        std::rename((path + ".partial").c_str(), path.c_str());
        std::vector<std::string> all;
        for (int other = 0; other < ranks; other++) {
            while (access(file(meetings, other).c_str(), F_OK) != 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
            std::ifstream stream(file(meetings, other), std::ios::binary);
            all.emplace_back(std::istreambuf_iterator<char>(stream), std::istreambuf_iterator<char>());
        }
        // All have come to this meeting, so all have read the last one's files.
        std::remove(file(meetings - 1, rank).c_str());
        return all;
    }
};

std::set<Communicator*> communicators;
int open_groups = 0;

Result refused(Result result, const std::string& why) {
    refuse("NCCL: " + why);
    return result;
}

std::string variable(const char* name) { return std::getenv(name) ? std::getenv(name) : ""; }

// NCCL reads its environment once, so a process cannot change this for a second communicator.
bool uses_peer_to_peer() {
    static const bool uses = variable("NCCL_P2P_DISABLE") != "1";
    return uses;
}

// Runs one operation. `combine` gets every rank's input, and fills the output.
template <typename Combine>
Result collective(const char* name, const void* input, bool reads, void* output, size_t bytes, int root,
                  Communicator* communicator, void* handle, Combine combine) {
    std::lock_guard<std::recursive_mutex> guard(lock);
    Stream* stream = find_stream(handle);
    if (!communicators.count(communicator) || !stream) return refused(INVALID_ARGUMENT, "not a communicator and a stream");
    if (root < 0 || root >= communicator->ranks) return refused(INVALID_ARGUMENT, "the root is no rank");
    if (!has_context) return refused(CUDA_ERROR, "no context is current");
    if (has_faulted()) return CUDA_ERROR;
    Operation operation(stream, "collective", name);
    if (reads && !touch(uint64_t(input), bytes, Access::read)) return CUDA_ERROR;
    if (!touch(uint64_t(output), bytes, Access::write)) return CUDA_ERROR;
    if (communicator->hangs) {
        // What an aborted operation leaves in its output is undefined. These bytes are NaN in every type.
        std::memset(output, 0xff, bytes);
        start_hang(communicator);
        return SUCCESS;
    }

    // Real ranks that differ in this hang, or corrupt each other's memory.
    std::string call = std::string(name) + " of " + std::to_string(bytes) + " from " + std::to_string(root) + ";";
    auto all = communicator->meet(call + std::string(static_cast<const char*>(input), reads ? bytes : 0));
    for (std::string& theirs : all) {
        if (theirs.compare(0, call.size(), call) != 0) {
            fault("another rank has made another call");
            return INVALID_USAGE;
        }
        theirs.erase(0, call.size());
    }
    combine(all);
    return SUCCESS;
}

}  // namespace

extern "C" {

Result ncclGetVersion(int* version) {
    *version = 22800;
    return SUCCESS;
}

const char* ncclGetErrorString(Result result) { return result == INVALID_USAGE ? "invalid usage" : "an error of the stand-in"; }

Result ncclGetUniqueId(Id* id) {
    uses_peer_to_peer();
    const char* parent = std::getenv("STAND_IN_MEETINGS");
    std::snprintf(id->folder, sizeof id->folder, "%s/XXXXXX", parent ? parent : std::filesystem::temp_directory_path().c_str());
    return mkdtemp(id->folder) ? SUCCESS : SYSTEM_ERROR;
}

// STAND_IN_NCCL_HANG imitates cards between which peer-to-peer copies never arrive. With 1, the
// collectives hang unless NCCL_P2P_DISABLE is 1; with `always`, even then; with `init`, this call hangs.
// With `init-last`, it hangs on the last rank alone. With `abort`, the collectives and ncclCommAbort hang.
Result ncclCommInitRank(Communicator** communicator, int ranks, Id id, int rank) {
    std::string hang = variable("STAND_IN_NCCL_HANG");
    bool hangs = (uses_peer_to_peer() && hang == "1") || hang == "always" || hang == "abort";
    while (hang == "init") pause();
    std::unique_lock<std::recursive_mutex> guard(lock);
    if (rank < 0 || rank >= ranks) return refused(INVALID_ARGUMENT, "no such rank");
    if (!has_context) return refused(CUDA_ERROR, "no context is current");
    auto* own = new Communicator{id.folder, rank, ranks};
    auto cards = own->meet(std::to_string(card));
    if (std::set<std::string>(cards.begin(), cards.end()).size() < cards.size()) return refused(INVALID_USAGE, "two ranks have one card");
    // One rank that hangs stops them all.
    for (const std::string& theirs : own->meet(hangs ? "hangs" : "")) own->hangs |= !theirs.empty();
    communicators.insert(*communicator = own);
    guard.unlock();
    while (hang == "init-last" && rank == ranks - 1) pause();
    return SUCCESS;
}

// A hang is no error to NCCL.
Result ncclCommGetAsyncError(Communicator* communicator, Result* error) {
    std::lock_guard<std::recursive_mutex> guard(lock);
    *error = SUCCESS;
    return communicators.count(communicator) ? SUCCESS : refused(INVALID_ARGUMENT, "not a communicator");
}

Result ncclCommAbort(Communicator* communicator) {
    while (variable("STAND_IN_NCCL_HANG") == "abort") pause();
    std::lock_guard<std::recursive_mutex> guard(lock);
    if (!communicators.erase(communicator)) return refused(INVALID_ARGUMENT, "not a communicator");
    end_hang(communicator);
    delete communicator;
    return SUCCESS;
}

Result ncclGroupStart() {
    open_groups++;
    return SUCCESS;
}

Result ncclGroupEnd() { return open_groups-- > 0 ? SUCCESS : refused(INVALID_USAGE, "no group is open"); }

// STAND_IN_WRONG_SUM leaves out the last rank's last value, as a broken link between cards might.
Result ncclAllReduce(const void* input, void* output, size_t count, int type, int operation, Communicator* communicator, void* stream) {
    if (type != FLOAT32 || operation != SUM) return refused(INVALID_ARGUMENT, "only sums of f32 are known");
    if (open_groups) return refused(INVALID_USAGE, "a group was left open");
    return collective("ncclAllReduce", input, true, output, 4 * count, 0, communicator, stream, [&](auto& all) {
        std::vector<float> sums(count), terms(count);
        for (const std::string& theirs : all) {
            std::memcpy(terms.data(), theirs.data(), 4 * count);
            if (&theirs == &all.back() && setting("STAND_IN_WRONG_SUM", 0)) terms.back() = 0;
            for (size_t at = 0; at < count; at++) sums[at] += terms[at];
        }
        std::memcpy(output, sums.data(), 4 * count);
    });
}

Result ncclBroadcast(const void* input, void* output, size_t count, int type, int root, Communicator* communicator, void* stream) {
    if (type != UINT8) return refused(INVALID_ARGUMENT, "only broadcasts of bytes are known");
    bool is_root = communicators.count(communicator) && communicator->rank == root;
    return collective("ncclBroadcast", input, is_root, output, count, root, communicator, stream,
                      [&](auto& all) { std::memcpy(output, all[root].data(), count); });
}
}
