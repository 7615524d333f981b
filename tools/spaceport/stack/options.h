/* The command lines of the stack's verbs. */
#pragma once

#include "base/buf.h"

#define POOL_MIN_BYTES ((uint64_t)1 << 30)
#define POOL_MAX_BYTES ((uint64_t)1 << 50)
#define TIMEOUT_MAX_S 86400

enum {
    OPTION_DIR = 1 << 0,
    OPTION_JSON = 1 << 1,
    OPTION_DETACH = 1 << 2,
    OPTION_PORT = 1 << 3,
    OPTION_DATA_PORT = 1 << 4,
    OPTION_POOL_SIZE = 1 << 5,
    OPTION_MOVED = 1 << 6,
    OPTION_FORCE = 1 << 7,
    OPTION_DISCARD = 1 << 8,
    OPTION_TIMEOUT = 1 << 9,
    OPTION_TLS_PORT = 1 << 10,
    OPTION_REPLACE = 1 << 11,
    OPTION_UPGRADE = 1 << 12,
    OPTION_CLUSTER = 1 << 13,
    OPTION_PASSPHRASE = 1 << 14,
    OPTION_CHECK = 1 << 15,
    OPTION_REUSE = 1 << 16,
    OPTION_BACKUP = 1 << 17, /* the one operand, which must be given */
    OPTION_HELP = 1 << 18,   /* always allowed */
};

/* NULL or 0 where not given. */
struct options {
    const char *dir, *backup, *passphrase_file;
    bool help, json, detach, objects_moved, force, discard, replace;
    bool upgrade, cluster, check, reuse_objects;
    uint32_t timeout_s;
    uint16_t port, data_port, tls_port;
    uint64_t pool_bytes;
};

/* *ret borrows from argv. */
int options_parse(int argc, char **argv, unsigned allowed, struct options *ret, struct error *err);

struct verb {
    const char *description;
    unsigned options;
    /* Returns the exit code, or an error. */
    int (*run)(const struct options *options, struct error *err);
};

/* All of a verb: its options, --help and errors. Returns the exit code. */
int verb_main(const struct verb *verb, int argc, char **argv);
