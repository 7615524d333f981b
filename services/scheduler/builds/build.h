/* One attempt at a build, and the parts that carry it out. Every call yields.
 *
 * A build keeps no progress of its own. Each step runs in a new sandbox, which boots the disk of
 * the step before, and whose stopped disk goes into the cache. So an attempt that takes over from a
 * dead one deletes that one's sandboxes, starts from the top, and finds the finished steps in the
 * cache. */
#pragma once

#include "base/id.h"
#include "db/db.h"
#include "json/json.h"

#define REFERENCE_SIZE 520

struct build {
    PGresult *row; /* which the strings point into */
    const char *id, *org_id, *template_name;
    int64_t attempt;
    json_t *plan, *options;
    int step; /* its number, from 1; 0 outside any */
    struct build_log *log;
};

/* A disk that a step can start from. The build holds its capture. Plain data. */
struct layer {
    /* Empty for an image in SPACE_IMAGE_DIR, which has the next two instead. */
    char capture_id[UUID_SIZE];
    char template[REFERENCE_SIZE], template_digest[DIGEST_SIZE];
    int64_t disk_mib;
    bool is_full; /* as an import leaves it */
};

/* build.c: begins a transaction in which the lease cannot pass, and which holds the organization's
 * lock. Fails with ERR_STALE if it has passed. */
int build_begin(const struct build *build, struct db **ret, struct error *err);
/* A statement in such a transaction of its own. */
int build_query(const struct build *build, const char *sql, struct db_args args, PGresult **ret,
                struct error *err);

/* stages.c: runs all steps. The caller owns *ret_config. A failure names its step. */
int stages_run(struct build *build, struct layer *ret, json_t **ret_config, struct error *err);

/* origin.c: for any origin of a plan but a stage. The caller owns *ret_config, which may be NULL.
 */
int origin_open(struct build *build, const json_t *origin, struct layer *ret, json_t **ret_config,
                struct error *err);

/* cache.c. `facts` is all that a disk depends on, and is taken. Does not yield. */
void cache_key(json_t *facts, char ret[DIGEST_SIZE]);
/* Returns whether it found one; with `only_own`, of this build's. `ret_config` may be NULL. */
int cache_find(const struct build *build, const char *key, bool only_own, struct layer *ret,
               json_t **ret_config, struct error *err);
/* Within build_begin(). The capture has a row, and cannot be purged meanwhile. */
int cache_add(struct db *transaction, const struct build *build, const char *key,
              const struct layer *layer, const json_t *config, struct error *err);

/* workshop.c: the sandbox of one step. What is not closed is deleted when the attempt ends. */
struct workshop {
    char id[UUID_SIZE], node_id[UUID_SIZE];
    int64_t disk_mib;
};

/* The size of the disk that a step on this layer gets. Does not yield. */
int64_t workshop_disk_mib(const struct build *build, const struct layer *layer);
int workshop_open(const struct build *build, const struct layer *layer, struct workshop *ret,
                  struct error *err);
/* Stops it, and caches its disk under the key. */
int workshop_save(const struct build *build, const struct workshop *workshop, const char *key,
                  struct layer *ret, struct error *err);
int workshop_close(const struct build *build, const struct workshop *workshop, struct error *err);
/* Logs what the egress policy has refused it. */
void workshop_log_denials(struct build *build, const struct workshop *workshop);

/* log.c. Lines wait in memory until a flush; only that yields. */
struct build_log *build_log_new(void);
void build_log_free(struct build_log *log);
void build_say(struct build *build, const char *kind, const char *format, ...) PRINTF_LIKE(3);
/* Past a limit, only the end of each step's output is kept. */
void build_add_output(struct build *build, bool is_stderr, const void *data, size_t length);
/* After a step. Appends its last line, unless `last_line` is NULL. */
void build_end_output(struct build *build, struct buf *last_line);
/* When the lines that wait should be flushed, or NO_DEADLINE. */
int64_t build_flush_due(const struct build *build);
/* Within build_begin(), or on its own if `transaction` is NULL. */
int build_flush(struct build *build, struct db *transaction, struct error *err);
