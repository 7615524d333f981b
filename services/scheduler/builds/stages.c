#include "base/text.h"
#include "blobs.h"
#include "build.h"
#include "metrics/metrics.h"
#include "plan/plan.h"
#include "plan/stage.h"
#include "scheduler.h"
#include "task.h"

#define DISK_MAX_MIB 131072
/* ext4's tables, journal and reserve take less than this share of what it stores. */
#define OVERHEAD_SHARE 10

METRIC_COUNTER(step_count, "space_build_steps_total",
               "Steps of builds that change files, by whether they ran or were cached.", "outcome");

struct result {
    struct layer layer;
    struct stage stage;
};

struct walk {
    struct build *build;
    struct result *results; /* by the index of the stage */
    const json_t *step;     /* or the stage, for its origin */
    struct error *err;
};

struct blob_reader {
    struct blob blob;
    uint32_t index;
};

static int read_blob(void *arg, struct buf *out, struct error *err)
{
    struct blob_reader *reader = arg;
    return blobs_read(&reader->blob, reader->index++, out, err);
}

static const char *identity_of(const struct layer *layer)
{
    return layer->capture_id[0] ? layer->capture_id : layer->template_digest;
}

static int copy_between(const struct walk *w, const struct workshop *workshop, const json_t *action,
                        const struct layer *from)
{
    AUTO_JSON json_t *pack = json_pack("{s:{s:O}}", "pack", "sources",
                                       json_object_get(json_object_get(action, "copy"), "sources"));
    struct workshop source;
    AUTO(task_stop) struct task *packing = NULL;
    if (workshop_open(w->build, from, &source, w->err) < 0 ||
        task_start(w->build, &source, pack, &packing, w->err) < 0 ||
        task_run(w->build, workshop, action, task_read, packing, w->err) < 0)
        return error_failure(w->err->code);
    task_stop(&packing);
    return workshop_close(w->build, &source, w->err);
}

static int run_action(const struct walk *w, const json_t *action, const char *blob,
                      const struct layer *from, const char *key, struct layer *layer)
{
    struct build *build = w->build;
    struct blob_reader reader = {0};
    struct workshop workshop;
    if (build_flush(build, NULL, w->err) < 0 ||
        (blob && blobs_find(build->org_id, blob, &reader.blob, w->err) < 0) ||
        workshop_open(build, layer, &workshop, w->err) < 0)
        return error_failure(w->err->code);
    int result = from
                     ? copy_between(w, &workshop, action, from)
                     : task_run(build, &workshop, action, blob ? read_blob : NULL, &reader, w->err);
    if (result == ERR_PRECONDITION)
        workshop_log_denials(build, &workshop);
    return result
               ?: workshop_save(build, &workshop, key, layer, w->err)
               ?: workshop_close(build, &workshop, w->err);
}

/* Replaces *layer by what the action makes of it. `step` has its input, and may be NULL. */
static int perform(const struct walk *w, json_t *action, const json_t *step, struct layer *layer)
{
    struct build *build = w->build;
    const json_t *index = json_object_get(step, "from");
    const struct layer *from = index ? &w->results[json_integer_value(index)].layer : NULL;
    const char *blob = json_get_text(step, "blob");
    char key[DIGEST_SIZE];
    cache_key(json_pack("[s, I, O, s?, s?]", identity_of(layer),
                        (json_int_t)workshop_disk_mib(build, layer), action,
                        from ? identity_of(from) : NULL, json_get_text(step, "cache_key") ?: blob),
              key);
    bool is_forced = json_is_true(json_object_get(build->options, "force")) ||
                     json_is_true(json_object_get(step, "force"));
    int found = cache_find(build, key, is_forced, layer, NULL, w->err);
    if (found < 0)
        return found;
    metric_add(&step_count, 1, found ? "cached" : "run");
    if (!found)
        return run_action(w, action, blob, from, key, layer);
    build_say(build, "cached", "cached");
    return 0;
}

static int show_step(const struct walk *w)
{
    struct build *build = w->build;
    AUTO_JSON json_t *place = json_pack(
        "{s:i, s:O, s:O*, s:O*}", "number", build->step, "text", json_object_get(w->step, "text"),
        "line", json_object_get(w->step, "line"), "mark", json_object_get(w->step, "mark"));
    AUTO_FREE char *text = json_format(place);
    return execute(scheduler.db, "UPDATE builds SET step = $3 WHERE id = $1 AND attempts = $2",
                   DB_ARGS(build->id, DB_INT(build->attempt), text), w->err);
}

static int begin_step(struct walk *w, const json_t *step)
{
    struct build *build = w->build;
    w->step = step;
    build->step++;
    build_say(build, "step", "Step %d/%s: %s", build->step, db_text(build->row, 0, "step_count"),
              json_get_text(step, "text"));
    return show_step(w);
}

static int open_stage(const struct walk *w, const json_t *origin, struct result *result)
{
    const json_t *index = json_object_get(origin, "stage");
    if (index) {
        const struct result *parent = &w->results[json_integer_value(index)];
        result->layer = parent->layer;
        result->stage = stage_begin(w->build->plan, parent->stage.config, parent->stage.arguments);
        return 0;
    }
    AUTO_JSON json_t *config = NULL;
    if (origin_open(w->build, origin, &result->layer, &config, w->err) < 0)
        return error_failure(w->err->code);
    /* A Dockerfile that ignored them would not build what it does under Docker. */
    if (json_object_get(config, "triggers") && json_object_get(w->step, "line"))
        return error_set(w->err, ERR_UNSUPPORTED, "the image has ONBUILD, which is not supported");
    json_object_del(config, "triggers");
    if (json_object_get(w->build->plan, "default_user") && json_object_get(origin, "image")) {
        json_object_del(config, "user");
        json_object_del(config, "workdir");
    }
    result->stage = stage_begin(w->build->plan, config, NULL);
    return 0;
}

static int run_stage(struct walk *w, const json_t *stage, bool is_last, struct result *result)
{
    const json_t *steps = json_object_get(stage, "steps");
    if (begin_step(w, stage) < 0 || open_stage(w, json_object_get(stage, "origin"), result) < 0)
        return error_failure(w->err->code);
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        AUTO_JSON json_t *action = NULL;
        if (begin_step(w, step) < 0 || stage_apply(&result->stage, step, &action, w->err) < 0 ||
            (action && perform(w, action, step, &result->layer) < 0))
            return error_failure(w->err->code);
    }
    /* A release needs a capture, even one of an image that nothing has changed. */
    AUTO_JSON json_t *rest = stage_finish(&result->stage)
                                 ?: is_last && !result->layer.capture_id[0] ? json_object()
                                                                            : NULL;
    return rest ? perform(w, rest, NULL, &result->layer) : 0;
}

/* A sandbox's disk is no smaller than its release's, and an action grows that to the build's. */
static int leave_room(const struct walk *w, struct layer *layer)
{
    json_t *options = w->build->options;
    int64_t free_mib = json_integer_value(json_object_get(options, "min_free_mib"));
    if (free_mib == 0)
        return 0;
    AUTO_ROWS PGresult *row = NULL;
    int count = db_query(scheduler.db, "SELECT size_bytes >> 20 AS mib FROM captures WHERE id = $1",
                         DB_ARGS(layer->capture_id), &row, w->err);
    if (count <= 0)
        return count;
    int64_t needed_mib = db_int(row, 0, "mib") + free_mib;
    needed_mib = MIN(needed_mib + needed_mib / OVERHEAD_SHARE, DISK_MAX_MIB);
    if (needed_mib <= layer->disk_mib)
        return 0;
    build_say(w->build, "info", "growing the disk to %d MiB", (int)needed_mib);
    json_object_set_new(options, "disk_mib", json_integer(needed_mib));
    AUTO_JSON json_t *nothing = json_object();
    return perform(w, nothing, NULL, layer);
}

static int blame_step(const struct walk *w)
{
    const json_t *line = json_object_get(w->step, "line");
    AUTO_FREE char *place =
        line ? xasprintf(", line %d", (int)json_integer_value(line)) : xstrdup("");
    return error_wrap(w->err, "step %d%s (%.100s)", w->build->step, place,
                      json_get_text(w->step, "text"));
}

int stages_run(struct build *build, struct layer *ret, json_t **ret_config, struct error *err)
{
    const json_t *stages = json_object_get(build->plan, "stages");
    const json_t *order = json_object_get(build->plan, "order");
    size_t count = json_array_size(order);
    if (json_integer_value(json_object_get(build->plan, "version")) != PLAN_VERSION || count == 0)
        return error_set(err, ERR_UNSUPPORTED, "the build was planned by a later release");

    AUTO_FREE struct result *results = xcalloc(json_array_size(stages), sizeof(*results));
    struct walk walk = {.build = build, .results = results, .err = err};
    size_t index = 0;
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++) {
        index = (size_t)json_integer_value(json_array_get(order, i));
        result = run_stage(&walk, json_array_get(stages, index), i + 1 == count, &results[index]);
    }
    if (result == 0)
        result = leave_room(&walk, &results[index].layer);
    if (result == 0) {
        *ret = results[index].layer;
        *ret_config = take(&results[index].stage.config);
    }
    for (size_t i = 0; i < json_array_size(stages); i++)
        stage_free(&results[i].stage);
    return result < 0 ? blame_step(&walk) : 0;
}
