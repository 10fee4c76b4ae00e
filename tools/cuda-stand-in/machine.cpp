// Faults, the trace, and the order of operations, by the rules of "Stream synchronization behavior"
// in the CUDA Driver API.

#include "machine.h"

#include <algorithm>
#include <cstdio>
#include <deque>
#include <map>
#include <thread>

namespace stand_in {

std::recursive_mutex lock;
thread_local bool has_context = false;
int card = -1;
Operation* running = nullptr;

namespace {

struct Past {
    size_t stream;
    std::string name;
};

bool faulted = false;
Clock host;
std::deque<Stream> streams{{0, true, {}}};
std::deque<Past> past{{0, "nothing"}};
// The numbers of the operations that hang, by their owners.
std::multimap<const void*, uint32_t> hangs;

}  // namespace

void refuse(const std::string& what) { std::fprintf(stderr, "stand-in: %s\n", what.c_str()); }

void fault(const std::string& what) {
    if (!faulted) refuse(running ? running->name + ": " + what : what);
    faulted = true;
}

bool has_faulted() { return faulted; }

void trace(const char* kind, const std::string& name, uint64_t bytes) {
    static const char* path = std::getenv("STAND_IN_TRACE");
    static std::FILE* file = path ? std::fopen(path, "w") : nullptr;
    if (!file) return;
    std::fprintf(file, "%s %s %lu\n", kind, name.c_str(), bytes);
    std::fflush(file);
}

Stream* create_stream(bool is_blocking) {
    streams.push_back({streams.size(), is_blocking, {}});
    return &streams.back();
}

Stream* find_stream(void* handle) {
    if (!handle) return &streams[0];
    auto found = std::find_if(streams.begin(), streams.end(), [&](Stream& own) { return &own == handle; });
    return found == streams.end() ? nullptr : &*found;
}

void merge(Clock& into, const Clock& other) {
    into.resize(std::max(into.size(), other.size()));
    for (size_t stream = 0; stream < other.size(); stream++) into[stream] = std::max(into[stream], other[stream]);
}

void host_has_seen(const Clock& clock) {
    trace("wait", "-", 0);
    Clock awaited = clock;
    wait_until_finished(awaited);
    merge(host, awaited);
}

void host_waits_for_all() {
    Clock all;
    for (const Stream& stream : streams) merge(all, stream.clock);
    host_has_seen(all);
}

void start_hang(const void* owner) { hangs.emplace(owner, running->number); }

void end_hang(const void* owner) { hangs.erase(owner); }

bool has_finished(const Clock& clock) {
    return std::none_of(hangs.begin(), hangs.end(), [&](auto hang) {
        size_t stream = past[hang.second].stream;
        return stream < clock.size() && clock[stream] >= hang.second;
    });
}

void wait_until_finished(Clock clock) {
    while (!has_finished(clock)) {
        lock.unlock();
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
        lock.lock();
    }
}

Operation::Operation(Stream* stream, const char* kind, std::string name)
    : number(past.size()), stream(stream), kind(kind), name(std::move(name)) {
    past.push_back({stream->number, this->name});
    merge(stream->clock, host);
    for (const Stream& other : streams) {
        bool one_is_default = stream->number == 0 || other.number == 0;
        if (one_is_default && stream->is_blocking && other.is_blocking) merge(stream->clock, other.clock);
    }
    stream->clock.resize(streams.size());
    stream->clock[stream->number] = number;
    running = this;
}

Operation::~Operation() {
    trace(kind, name, bytes);
    running = nullptr;
}

bool Operation::follows(uint32_t other) const { return stream->clock[past[other].stream] >= other; }

const std::string& name_of_operation(uint32_t number) { return past[number].name; }

}  // namespace stand_in
