// Preloaded into a tool, this makes one of its file operations fail. See `Fault` in faults.rs.

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// Counts an operation on a file of the sandbox, and says whether it is to fail.
static int fails_at_path(const char *operation, const char *path) {
    static atomic_long seen;
    const char *root = getenv("FAULT_ROOT"), *only = getenv("FAULT_OPERATION");
    if (!root || !path || (path[0] == '/' && strncmp(path, root, strlen(root)))) return 0;
    if ((*only && !strstr(operation, only)) || !strstr(path, getenv("FAULT_PATH"))) return 0;
    if (++seen != atol(getenv("FAULT_NTH"))) return 0;

    char note[4200];
    syscall(SYS_write, STDERR_FILENO, note, snprintf(note, sizeof note, "[fault: %s %s]\n", operation, path));
    if (*getenv("FAULT_SCRIPT")) {
        unsetenv("LD_PRELOAD");
        if (system(getenv("FAULT_SCRIPT"))) abort();
        return 0;
    }
    errno = atoi(getenv("FAULT_ERRNO"));
    return 1;
}

static int fails_at_descriptor(const char *operation, int descriptor) {
    char link[64], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    int saved = errno, is_file = readlink(link, path, sizeof path - 1) > 0 && path[0] == '/';
    errno = saved;
    return is_file && fails_at_path(operation, path);
}

// Every wrapped function takes at most five integers or pointers, which all travel in registers.
#define WRAP(name, fails, failure)                                                 \
    long wrap_##name(long a, long b, long c, long d, long e) __asm__(#name);       \
    long wrap_##name(long a, long b, long c, long d, long e) {                     \
        long (*real)(long, long, long, long, long) = dlsym(RTLD_NEXT, #name);      \
        return (fails) ? (failure) : real(a, b, c, d, e);                          \
    }
#define BY_PATH(name) WRAP(name, fails_at_path(#name, (const char *)a), -1)
#define BY_SECOND_PATH(name) WRAP(name, fails_at_path(#name, (const char *)b), -1)
#define BY_DESCRIPTOR(name) WRAP(name, fails_at_descriptor(#name, a), -1)

BY_PATH(open) BY_PATH(open64) BY_PATH(stat64) BY_PATH(lstat64) BY_PATH(mkdir) BY_PATH(rmdir)
BY_PATH(rename) BY_PATH(unlink)
BY_SECOND_PATH(openat) BY_SECOND_PATH(openat64) BY_SECOND_PATH(statx) BY_SECOND_PATH(unlinkat)
BY_SECOND_PATH(symlink)
BY_DESCRIPTOR(read) BY_DESCRIPTOR(pread) BY_DESCRIPTOR(pread64) BY_DESCRIPTOR(write)
BY_DESCRIPTOR(pwrite) BY_DESCRIPTOR(pwrite64) BY_DESCRIPTOR(fsync) BY_DESCRIPTOR(fdatasync)
BY_DESCRIPTOR(ftruncate64) BY_DESCRIPTOR(flock)
WRAP(opendir, fails_at_path("opendir", (const char *)a), 0)
WRAP(realpath, fails_at_path("realpath", (const char *)a), 0)
WRAP(readdir64, fails_at_descriptor("readdir64", dirfd((DIR *)a)), 0)
