#include "base/text.h"
#include "build.h"
#include "crypto/sha256.h"
#include "scheduler.h"

/* Raise it when the same action would give another disk. */
#define KEY_PREFIX "spaceport step 1 "

void cache_key(json_t *facts, char ret[DIGEST_SIZE])
{
    AUTO_BUF struct buf text = {0};
    buf_puts(&text, KEY_PREFIX);
    json_append(&text, facts, JSON_SORT_KEYS);
    json_decref(facts);
    sha256_hex(text.data, text.length, ret);
}

int cache_find(const struct build *build, const char *key, bool only_own, struct layer *ret,
               json_t **ret_config, struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int count =
        build_query(build,
                    "WITH found AS (UPDATE build_cache SET used_at = now()"
                    "    WHERE org_id = $2 AND key = $3 AND (build_id = $1 OR NOT $4) RETURNING *),"
                    "  held AS (INSERT INTO build_holds SELECT $1, capture_id FROM found"
                    "    ON CONFLICT DO NOTHING) "
                    "SELECT capture_id, disk_mib, config FROM found",
                    DB_ARGS(build->id, build->org_id, key, only_own ? "t" : "f"), &row, err);
    if (count <= 0)
        return count;
    const char *config = db_text(row, 0, "config");
    *ret = (struct layer){.disk_mib = db_int(row, 0, "disk_mib"), .is_full = config != NULL};
    text_copy(ret->capture_id, UUID_SIZE, db_text(row, 0, "capture_id"));
    if (ret_config)
        *ret_config = json_loads(config ?: "{}", 0, NULL);
    return 1;
}

int cache_add(struct db *transaction, const struct build *build, const char *key,
              const struct layer *layer, const json_t *config, struct error *err)
{
    AUTO_FREE char *settings = config ? json_format(config) : NULL;
    return execute(
        transaction,
        "WITH held AS (INSERT INTO build_holds VALUES ($1, $4) ON CONFLICT DO NOTHING) "
        "INSERT INTO build_cache (build_id, org_id, key, capture_id, disk_mib, config) "
        "VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (org_id, key) DO UPDATE "
        "SET build_id = $1, capture_id = $4, disk_mib = $5, config = $6, used_at = now()",
        DB_ARGS(build->id, build->org_id, key, layer->capture_id, DB_INT(layer->disk_mib),
                settings),
        err);
}
