/* A running VM is described by vm-manager's record of it, and a saved one by its snapshot. Both
 * name the VMM, the machine's revision, and the kernel and agent that it booted. */
#include "guests.h"

#include "base/fs.h"
#include "base/text.h"
#include "guest/link.h"
#include "guest/versions.h"
#include "settings/settings.h"

#include <string.h>
#include <unistd.h>

#define NAMED_MAX 20
#define VERSION_TIMEOUT_MS 10000

#define SANDBOX_LABEL "'sbx_' || s.id || coalesce(' (' || s.name || ')', '')"

enum effect {
    EFFECT_LATER_FORMAT,
    EFFECT_STRANDED,
    EFFECT_DAMAGED,
    EFFECT_OLD_VMM,
    EFFECT_OLD_AGENT,
    EFFECT_OLD_MACHINE,
    EFFECT_COUNT
};

static const struct {
    const char *name;
    enum check_verdict verdict;
    const char *none, *some, *remedy;
} effects[EFFECT_COUNT] = {
    [EFFECT_LATER_FORMAT] = {"formats", VERDICT_FAIL,
                             "this release reads the pool, the records and the snapshots",
                             "in a format that this release cannot read",
                             "Run the release that wrote them, or a later one."},
    [EFFECT_STRANDED] =
        {"vmm", VERDICT_FAIL, "every saved state has a VMM that can load it",
         "saved by a VMM that will not be there, so only the disk can be booted",
         "Keep that VMM, or wake those sandboxes first, or stop them to give up their memory."},
    [EFFECT_DAMAGED] = {"saved-states", VERDICT_WARN, "every one was found",
                        "lost or damaged already",
                        "The upgrade changes nothing about those. Restore or delete them."},
    [EFFECT_OLD_VMM] = {"running-vmm", VERDICT_WARN,
                        "what runs now can be suspended and woken afterwards",
                        "running in a VMM that will not be there to wake them",
                        "They run on, but stop and start them before they are suspended."},
    [EFFECT_OLD_AGENT] = {"agents", VERDICT_WARN, "all guests have this release's kernel and agent",
                          "keeping an earlier kernel or agent",
                          "They go on working. A call that such an agent lacks gets 412 until the "
                          "sandbox is stopped and started."},
    [EFFECT_OLD_MACHINE] =
        {"machines", VERDICT_WARN, "all guests have this release's devices",
         "keeping earlier devices",
         "They go on working, but sandboxes made from their memory cannot mount volumes."},
};

struct review {
    const struct stack *stack;
    json_t *survey;
    char *qemu, *firecracker; /* the versions that are installed, or NULL */
    struct tally {
        int count;
        struct buf names;
    } tallies[EFFECT_COUNT];
};

static void review_free(struct review *review)
{
    json_decref(review->survey);
    free(review->qemu);
    free(review->firecracker);
    for (size_t i = 0; i < EFFECT_COUNT; i++)
        buf_free(&review->tallies[i].names);
}

static void note(struct review *review, enum effect effect, const char *label, const char *why)
{
    struct tally *tally = &review->tallies[effect];
    if (++tally->count > NAMED_MAX)
        return;
    buf_printf(&tally->names, "%s%s", tally->count > 1 ? ", " : "", label);
    if (why)
        buf_printf(&tally->names, " [%s]", why);
}

static char *read_version(const char *setting, const char *name)
{
    AUTO_FREE char *path = *setting ? xstrdup(setting) : program_find(name);
    if (!path)
        return NULL;
    AUTO_COMMAND struct command command = {0};
    AUTO_BUF struct buf output = {0};
    struct error ignored;
    WORDS_ADD(&command.args, path, "--version");
    if (command_run(&command, NULL, VERSION_TIMEOUT_MS, &output, &ignored) < 0)
        return NULL;
    return xstrndup(buf_text(&output), strcspn(buf_text(&output), "\n"));
}

/* The node keeps a copy of each Firecracker that it has run. */
static bool has_vmm(const struct review *review, const char *version)
{
    const char *number = text_after(version, "Firecracker v");
    if (!number)
        return review->qemu && !text_equal(settings.runtime, "firecracker") &&
               vmm_same_series(version, review->qemu);
    if (text_equal(settings.runtime, "qemu") || !review->firecracker)
        return false;
    return vmm_same_series(version, review->firecracker) ||
           (text_is_made_of(number, TEXT_LOWER TEXT_DIGITS ".-+", 64) &&
            access(RUN_PATH(review->stack, "pool/vmm/%s/firecracker", number), X_OK) == 0);
}

static void judge_machine(struct review *review, const char *label, const json_t *vm,
                          bool is_running)
{
    const char *vmm = json_get_text(vm, "vmm_version") ?: "";
    json_int_t revision = json_integer_value(json_object_get(vm, "machine_revision")) ?: 1;
    if (revision > MACHINE_REVISION ||
        json_integer_value(json_object_get(vm, "agent_protocol")) > GUEST_PROTOCOL_VERSION)
        note(review, EFFECT_LATER_FORMAT, label, "its devices or its agent");
    if (revision < MACHINE_REVISION)
        note(review, EFFECT_OLD_MACHINE, label, NULL);
    if (!has_vmm(review, vmm))
        note(review, is_running ? EFFECT_OLD_VMM : EFFECT_STRANDED, label, vmm);
    if (!json_equal(json_object_get(vm, "boot_digest"),
                    json_object_get(review->survey, "boot_digest")))
        note(review, EFFECT_OLD_AGENT, label, NULL);
}

/* A record may go at any moment, with its sandbox. */
static void judge_running(struct review *review, const char *id, const char *label)
{
    AUTO_BUF struct buf text = {0};
    AUTO_JSON json_t *record = NULL;
    struct error err;
    int rc = fs_read(AT_FDCWD, RUN_PATH(review->stack, "data/vm-manager/" VM_RECORDS_DIR "/%s", id),
                     KIB(64), &text, &err);
    if (rc == ERR_NOT_FOUND)
        return;
    if (rc < 0 || json_parse(buf_text(&text), text.length, &record, &err) < 0)
        note(review, EFFECT_LATER_FORMAT, label, "its record is damaged");
    else if (json_integer_value(json_object_get(record, "version")) > VM_RECORD_VERSION)
        note(review, EFFECT_LATER_FORMAT, label, "its record");
    else if (json_object_get(record, "vm"))
        judge_machine(review, label, json_object_get(record, "vm"), true);
}

static void judge_saved(struct review *review, const char *id, const char *label)
{
    const json_t *saved = json_object_get(json_object_get(review->survey, "snapshots"), id);
    const char *problem = json_get_text(saved, "problem");
    if (problem)
        note(review,
             json_is_true(json_object_get(saved, "is_later")) ? EFFECT_LATER_FORMAT
                                                              : EFFECT_DAMAGED,
             label, problem);
    else if (json_is_false(json_object_get(saved, "disk_only")))
        judge_machine(review, label, saved, false);
}

static void add_findings(const struct review *review, struct findings *out)
{
    for (size_t i = 0; i < EFFECT_COUNT; i++) {
        const struct tally *tally = &review->tallies[i];
        if (tally->count == 0)
            findings_add(out, effects[i].name, VERDICT_OK, NULL, "%s", effects[i].none);
        else
            findings_add(out, effects[i].name, effects[i].verdict, effects[i].remedy, "%d %s: %s%s",
                         tally->count, effects[i].some, buf_text(&tally->names),
                         tally->count > NAMED_MAX ? ", ..." : "");
    }
}

int guests_check(struct site *site, struct findings *out, struct error *err)
{
    static const char running_sql[] = "SELECT id, " SANDBOX_LABEL " AS label FROM sandboxes s "
                                      "WHERE state IN ('running', 'paused') ORDER BY id";
    static const char saved_sql[] =
        "SELECT capture_id AS id, " SANDBOX_LABEL " AS label FROM sandboxes s "
        "WHERE state IN ('suspended', 'stopped') AND capture_id IS NOT NULL "
        "UNION ALL SELECT capture_id, 'snap_' || id FROM snapshots WHERE capture_id IS NOT NULL "
        "ORDER BY label";
    AUTO_ROWS PGresult *running = NULL, *saved = NULL;
    int saves = site_has_table(site, "captures", err);
    if (saves < 0 || site_query(site, running_sql, DB_NO_ARGS, &running, err) < 0 ||
        (saves && site_query(site, saved_sql, DB_NO_ARGS, &saved, err) < 0))
        return error_failure(err->code);

    /* The objects are where the running store has them, but the images are the new release's. */
    env_set(&site->store_env, "SPACE_IMAGE_DIR", *settings.image_dir ? settings.image_dir : NULL);
    if (!env_get(&site->store_env, "SPACE_OBJECT_DIR"))
        env_set(&site->store_env, "SPACE_OBJECT_DIR", RUN_PATH(&site->stack, "store"));
    AUTO(review_free)
    struct review review = {.stack = &site->stack,
                            .qemu = read_version(settings.qemu_bin, "qemu-system-x86_64"),
                            .firecracker = read_version(settings.firecracker_bin, "firecracker")};
    if (site_run_archive(site, "survey", NULL, saved, &review.survey, err) < 0)
        return error_failure(err->code);

    const char *problem = json_get_text(review.survey, "pool_problem");
    if (problem)
        note(&review, EFFECT_LATER_FORMAT, "the pool", problem);
    for (int i = 0; i < PQntuples(running); i++)
        judge_running(&review, db_text(running, i, "id"), db_text(running, i, "label"));
    for (int i = 0; i < PQntuples(saved); i++)
        judge_saved(&review, db_text(saved, i, "id"), db_text(saved, i, "label"));
    findings_add(out, "sandboxes", VERDICT_OK, NULL, "running: %d; saved states and snapshots: %d",
                 PQntuples(running), PQntuples(saved));
    add_findings(&review, out);
    return 0;
}
