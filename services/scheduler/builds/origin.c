/* Where a stage starts: a release, or an image that the store imports. An import is cached under
 * the image's own digest, so a registry is asked each time, but only for its manifest. */
#include "base/text.h"
#include "blobs.h"
#include "build.h"
#include "builds.pb-c.h"
#include "images.pb-c.h"
#include "nodes.h"
#include "releases.h"
#include "scheduler.h"
#include "settings/settings.h"
#include "store.pb-c.h"

#include <string.h>

#define SILENCE_MS 600000
#define BROKER_TIMEOUT_MS 10000
#define LOGINS_MAX 16

/* A Source, and what it points into. */
struct source {
    struct link *link; /* to the node that pulls it */
    Images__Source message;
    Images__Blob blob;
    struct blob found;
    Images__Login logins[LOGINS_MAX], *login_list[LOGINS_MAX];
    json_t *opened;
    PGresult *org;
};

static void source_free(struct source *source)
{
    link_release(&source->link);
    for (size_t i = 0; i < source->message.n_logins; i++)
        explicit_bzero(source->logins[i].password, strlen(source->logins[i].password));
    json_decref(source->opened);
    db_rows_free(&source->org);
}

/* Returns whether there is such a release. */
static int find_template(const struct build *build, const char *reference, struct layer *ret,
                         json_t **ret_config, struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int count =
        build_query(build,
                    "WITH release AS (SELECT * FROM find_release($2, $3)),"
                    "  contents AS (SELECT * FROM release_contents"
                    "    WHERE digest = (SELECT digest FROM release) FOR SHARE),"
                    "  held AS (INSERT INTO build_holds SELECT $1, capture_id FROM contents"
                    "    ON CONFLICT DO NOTHING) "
                    "SELECT name, digest, capture_id, config, disk_mib, vcpus = 0 AS is_full "
                    "FROM release LEFT JOIN contents USING (digest)"
                    "  LEFT JOIN (SELECT id, vcpus FROM captures) c ON c.id = capture_id",
                    DB_ARGS(build->id, build->org_id, reference), &row, err);
    if (count <= 0)
        return count;
    *ret = (struct layer){.disk_mib = db_int(row, 0, "disk_mib"),
                          .is_full = db_bool(row, 0, "is_full")};
    text_copy(ret->capture_id, UUID_SIZE, db_text(row, 0, "capture_id") ?: "");
    text_copy(ret->template, sizeof(ret->template), db_text(row, 0, "name"));
    text_copy(ret->template_digest, DIGEST_SIZE, db_text(row, 0, "digest"));
    *ret_config = json_loads(db_text(row, 0, "config") ?: "{}", 0, NULL);
    return 1;
}

static int explain_missing(const struct build *build, const char *reference, struct error *err)
{
    int count = db_query(scheduler.db, "SELECT WHERE has_releases($1, template_name($2))",
                         DB_ARGS(build->org_id, reference), NULL, err);
    return count < 0 ? count : release_missing(reference, count > 0, err);
}

static int add_logins(const struct build *build, struct source *source, struct error *err)
{
    if (!db_text(build->row, 0, "sealed_logins"))
        return 0;
    Builds__BuildLogins request = BUILDS__BUILD_LOGINS__INIT;
    request.build_id = (char *)build->id;
    AUTO_MESSAGE Builds__BuildLogins *reply = NULL;
    struct rpc_channel *broker =
        rpc_channel_open(settings.broker_address, &builds__logins__descriptor);
    int result =
        rpc_call(broker, "OpenLogins", &request, &reply, deadline_in(BROKER_TIMEOUT_MS), err);
    rpc_channel_close(broker);
    if (result < 0)
        return error_wrap(err, "ask the broker for the registry logins");
    source->opened = json_loads(reply->text, 0, NULL);
    explicit_bzero(reply->text, strlen(reply->text));

    source->message.logins = source->login_list;
    source->message.n_logins = MIN(json_array_size(source->opened), LOGINS_MAX);
    for (size_t i = 0; i < source->message.n_logins; i++) {
        const json_t *given = json_array_get(source->opened, i);
        Images__Login *login = source->login_list[i] = &source->logins[i];
        images__login__init(login);
        login->registry = (char *)(json_get_text(given, "registry") ?: "");
        login->username = (char *)(json_get_text(given, "username") ?: "");
        login->password = (char *)(json_get_text(given, "password") ?: "");
        login->aws_region = (char *)(json_get_text(given, "aws_region") ?: "");
    }
    return 0;
}

/* Also pins the source to the image that it names now. */
static int resolve(const struct build *build, struct source *source, Images__Image **ret,
                   struct error *err)
{
    int count = db_query(scheduler.db, "SELECT egress_deny FROM orgs WHERE id = $1",
                         DB_ARGS(build->org_id), &source->org, err);
    if (count <= 0)
        return count < 0 ? count : error_set(err, ERR_STALE, "the organization is gone");
    source->message.tenant_deny = (char *)db_text(source->org, 0, "egress_deny");
    if (add_logins(build, source, err) < 0 ||
        rpc_call(source->link->images, "Resolve", &source->message, ret, deadline_in(SILENCE_MS),
                 err) < 0)
        return error_failure(err->code);
    source->message.reference = (*ret)->pinned_reference;
    return 0;
}

static int add_blob(const struct build *build, const char *sha256, struct source *source,
                    struct error *err)
{
    if (blobs_find(build->org_id, sha256, &source->found, err) < 0)
        return error_failure(err->code);
    images__blob__init(&source->blob);
    source->blob.blob_id = source->found.id;
    source->blob.sha256 = source->found.sha256;
    source->blob.size_bytes = source->found.size_bytes;
    source->message.blob = &source->blob;
    return 0;
}

static json_t *list_or_null(char *const *items, size_t count)
{
    json_t *list = count > 0 ? json_array() : NULL;
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_text(items[i]));
    return list;
}

static json_t *config_of(const Images__Image *image)
{
    json_t *env = json_object();
    for (size_t i = 0; i < image->n_env; i++) {
        const char *pair = image->env[i], *equals = strchr(pair, '=');
        if (equals && equals > pair)
            json_object_setn_new(env, pair, (size_t)(equals - pair), json_text(equals + 1));
    }
    return json_pack("{s:o, s:o, s:o*, s:o*, s:o*, s:o*, s:o*}", "env", env, "user",
                     json_text(*image->user ? image->user : "root"), "workdir",
                     *image->workdir ? json_text(image->workdir) : NULL, "entrypoint",
                     list_or_null(image->entrypoint, image->n_entrypoint), "cmd",
                     list_or_null(image->cmd, image->n_cmd), "shell",
                     list_or_null(image->shell, image->n_shell), "triggers",
                     list_or_null(image->triggers, image->n_triggers));
}

static int follow_import(struct build *build, struct link *link,
                         const Images__ImportRequest *request, Images__Image **ret,
                         struct error *err)
{
    struct rpc_stream *stream = rpc_stream_open(link->images, "Import", request);
    char activity[256] = "";
    int result;
    do {
        AUTO_MESSAGE Images__ImportProgress *progress = NULL;
        result = rpc_stream_read(stream, &progress, deadline_in(SILENCE_MS), err);
        if (result > 0 && *progress->activity &&
            strncmp(progress->activity, activity, sizeof(activity) - 1) != 0) {
            text_copy(activity, sizeof(activity), progress->activity);
            build_say(build, "info", "%s", activity);
            result = build_flush(build, NULL, err) ?: 1;
        }
        if (result > 0 && !*ret)
            *ret = take(&progress->image);
    } while (result > 0);
    rpc_stream_close(stream);
    if (result == 0 && !*ret)
        return error_set(err, ERR_PROTOCOL, "the store has described no image");
    return result;
}

/* No VM has had such a capture, so it has no vCPUs. */
static int record_import(const struct build *build, struct link *link, const char *key,
                         const struct layer *layer, const json_t *config, struct error *err)
{
    Store__SnapshotRequest request = STORE__SNAPSHOT_REQUEST__INIT;
    request.snapshot_id = (char *)layer->capture_id;
    AUTO_MESSAGE Store__Snapshot *snapshot = NULL;
    AUTO_ROLLBACK struct db *transaction = NULL;
    if (rpc_call(link->store, "GetSnapshot", &request, &snapshot, deadline_in(SILENCE_MS), err) < 0)
        return error_failure(err->code);
    return build_begin(build, &transaction, err)
               ?: execute(transaction,
                          "WITH done AS (UPDATE builds SET import_id = NULL WHERE id = $1) "
                          "INSERT INTO captures (id, type, node_id, vcpus, memory_mib, size_bytes) "
                          "VALUES ($2, 'disk', nullif($3, '')::uuid, 0, 0, $4)",
                          DB_ARGS(build->id, layer->capture_id, link->node_id,
                                  DB_INT(snapshot->size_bytes)),
                          err)
               ?: cache_add(transaction, build, key, layer, config, err)
               ?: db_commit(&transaction, err);
}

static int import(struct build *build, struct source *source, const char *key, struct layer *ret,
                  json_t **ret_config, struct error *err)
{
    struct layer layer = {.is_full = true};
    uuid_generate(layer.capture_id);
    Images__ImportRequest request = IMAGES__IMPORT_REQUEST__INIT;
    request.snapshot_id = layer.capture_id;
    request.source = &source->message;
    AUTO_MESSAGE Images__Image *image = NULL;
    if (build_query(build, "UPDATE builds SET import_id = $2 WHERE id = $1",
                    DB_ARGS(build->id, layer.capture_id), NULL, err) < 0 ||
        follow_import(build, source->link, &request, &image, err) < 0)
        return error_failure(err->code);
    layer.disk_mib = image->disk_mib;
    AUTO_JSON json_t *config = config_of(image);
    if (record_import(build, source->link, key, &layer, config, err) < 0)
        return error_failure(err->code);
    *ret = layer;
    *ret_config = take(&config);
    return 0;
}

/* With neither a reference nor a blob, it is empty. */
static int open_image(struct build *build, const char *reference, const char *blob,
                      struct layer *ret, json_t **ret_config, struct error *err)
{
    AUTO(source_free) struct source source = {.message = IMAGES__SOURCE__INIT};
    AUTO_MESSAGE Images__Image *resolved = NULL;
    source.message.reference = (char *)(reference ?: "");
    if (build_flush(build, NULL, err) < 0 || link_open_any(NULL, &source.link, err) < 0 ||
        (reference && !blob && resolve(build, &source, &resolved, err) < 0))
        return error_failure(err->code);
    char key[DIGEST_SIZE];
    cache_key(json_pack("[s, s?, s?]", "import", blob, resolved ? resolved->digest : reference),
              key);
    int found = cache_find(build, key, false, ret, ret_config, err);
    if (found > 0)
        build_say(build, "cached", "cached");
    if (found != 0)
        return MIN(found, 0);
    return (blob ? add_blob(build, blob, &source, err) : 0)
               ?: import(build, &source, key, ret, ret_config, err);
}

int origin_open(struct build *build, const json_t *origin, struct layer *ret, json_t **ret_config,
                struct error *err)
{
    const char *template = json_get_text(origin, "template"), *name = json_get_text(origin, "name");
    bool may_be_template = template || (name && !strchr(name, '/'));
    int found = may_be_template ? find_template(build, template ?: name, ret, ret_config, err) : 0;
    if (found != 0)
        return MIN(found, 0);
    if (template || (may_be_template && release_is_stock(name)))
        return explain_missing(build, template ?: name, err);
    const char *reference = name ?: json_get_text(origin, "image") ?: json_get_text(origin, "reference");
    int result = open_image(build, reference, json_get_text(origin, "blob"), ret, ret_config, err);
    return result < 0 && may_be_template
               ? error_wrap(err, "no template has this name, and as an image")
               : result;
}
