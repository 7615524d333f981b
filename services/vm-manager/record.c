#include "record.h"

#include "base/text.h"
#include "guest/link.h"
#include "guest/versions.h"
#include "json/json.h"

#include <assert.h>

/* The same fields, in the same order, are packed and unpacked. */
#define VM_FORMAT "{s:s, s:s, s:s, s:s, s:i, s:I, s:s, s:i, s:i, s:i, s:b, s:b, s:s}"
#define VM_FORMAT_SINCE_2 "{s:b, s:b, s:b, s:s, s:s}"

char *record_format(const struct record *record)
{
    const struct sandbox_state *state = &record->state;
    AUTO_JSON json_t *json =
        json_pack("{s:i, s:I, s:b}", "version", VM_RECORD_VERSION, "generation",
                  (json_int_t)state->generation, "deleted", state->deleted);
    if (!record->has_vm)
        return json_format(json);

    const struct vm_identity *vm = &record->vm;
    AUTO_JSON json_t *failure = json_text(record->failure);
    json_t *fields = json_pack(VM_FORMAT, "id", vm->id, "runtime", record->runtime, "vmm_version",
                               vm->vmm_version.text, "boot_digest", vm->boot_digest, "slot",
                               vm->slot, "epoch", (json_int_t)vm->epoch, "template_digest",
                               vm->shape.template_digest, "vcpus", vm->shape.vcpus, "memory_mib",
                               vm->shape.memory_mib, "disk_mib", vm->shape.disk_mib,
                               "tracks_dirty_pages", vm->tracks_dirty_pages, "capture_unfinished",
                               state->capture_unfinished, "failure", json_string_value(failure));
    AUTO_JSON json_t *more = json_pack(
        VM_FORMAT_SINCE_2, "paused", state->paused, "unsettled", state->unsettled, "unbound",
        state->unbound, "unfinished_snapshot", state->unfinished_snapshot, "origin", state->origin);
    /* Without them the VM would pass for garbage. */
    assert(fields && more);
    json_object_update(fields, more);
    json_object_set_new(fields, "machine_revision", json_integer(vm->machine_revision));
    if (state->is_unused)
        json_object_set_new(fields, "is_unused", json_true());
    json_t *sizes = json_array();
    for (size_t i = 0; i < DRIVE_COUNT; i++)
        json_array_append_new(sizes, json_integer(state->ungrown_mib[i]));
    json_object_set_new(fields, "ungrown_mib", sizes);
    json_object_set_new(json, "vm", fields);
    return json_format(json);
}

static bool parse_vm(json_t *json, struct record *record, struct error *err)
{
    const char *id, *runtime, *vmm_version, *boot_digest, *failure;
    json_int_t epoch;
    int tracks_dirty_pages, capture_unfinished;
    Common__Shape shape = COMMON__SHAPE__INIT;
    struct vm_identity *vm = &record->vm;
    if (json_unpack(json, VM_FORMAT, "id", &id, "runtime", &runtime, "vmm_version", &vmm_version,
                    "boot_digest", &boot_digest, "slot", &vm->slot, "epoch", &epoch,
                    "template_digest", &shape.template_digest, "vcpus", &shape.vcpus, "memory_mib",
                    &shape.memory_mib, "disk_mib", &shape.disk_mib, "tracks_dirty_pages",
                    &tracks_dirty_pages, "capture_unfinished", &capture_unfinished, "failure",
                    &failure) < 0)
        return false;
    vm->epoch = epoch;
    vm->tracks_dirty_pages = tracks_dirty_pages;
    record->state.capture_unfinished = capture_unfinished;
    text_copy(record->failure, sizeof(record->failure), failure);
    text_sanitize(record->failure);
    return uuid_is_valid(id) && vm->slot < SLOT_COUNT_MAX &&
           shape_from_message(&shape, &vm->shape, err) == 0 &&
           text_copy(vm->id, sizeof(vm->id), id) &&
           text_copy(vm->vmm_version.text, sizeof(vm->vmm_version.text), vmm_version) &&
           text_copy(vm->boot_digest, sizeof(vm->boot_digest), boot_digest) &&
           text_copy(record->runtime, sizeof(record->runtime), runtime);
}

static bool parse_state(json_t *json, struct sandbox_state *state)
{
    json_t *deleted = json_object_get(json, "deleted");
    json_t *vm = json_object_get(json, "vm");
    int paused = false, unsettled = false, unbound = false;
    const char *snapshot = "", *origin = "";
    if (!json_is_boolean(deleted) ||
        (vm &&
         json_unpack(vm, VM_FORMAT_SINCE_2, "paused", &paused, "unsettled", &unsettled, "unbound",
                     &unbound, "unfinished_snapshot", &snapshot, "origin", &origin) < 0))
        return false;
    state->deleted = json_is_true(deleted);
    state->is_unused = json_is_true(json_object_get(vm, "is_unused"));
    state->paused = paused;
    state->unsettled = unsettled;
    state->unbound = unbound;
    return text_copy(state->origin, sizeof(state->origin), origin) &&
           text_copy(state->unfinished_snapshot, sizeof(state->unfinished_snapshot), snapshot);
}

static bool parse_drives(json_t *vm, struct record *record)
{
    json_t *sizes;
    if (json_unpack(vm, "{s:i, s:o}", "machine_revision", &record->vm.machine_revision,
                    "ungrown_mib", &sizes) < 0)
        return false;
    for (size_t i = 0; i < DRIVE_COUNT; i++)
        record->state.ungrown_mib[i] = json_integer_value(json_array_get(sizes, i));
    return true;
}

/* In format 1 only a delete took a VM away, only a capture paused one, and none had a network. */
static void infer_state(struct record *record)
{
    record->state.deleted = !record->has_vm;
    record->state.unsettled = record->state.capture_unfinished;
    record->state.unbound = record->has_vm;
}

int record_parse(const char *text, size_t length, struct record *ret, struct error *err)
{
    AUTO_JSON json_t *json = NULL;
    int result = json_parse(text, length, &json, err);
    if (result < 0)
        return result;
    json_int_t version = json_integer_value(json_object_get(json, "version"));
    if (version > VM_RECORD_VERSION)
        return error_set(err, ERR_UNSUPPORTED,
                         "it has format %lld, and this release knows only %d: run the release "
                         "that wrote it, or a later one",
                         version, VM_RECORD_VERSION);

    json_t *generation = json_object_get(json, "generation");
    json_t *vm = json_object_get(json, "vm");
    struct record record = {.state.generation = json_integer_value(generation), .has_vm = vm};
    if (version < 1 || !json_is_integer(generation) || (vm && !parse_vm(vm, &record, err)) ||
        (version > 1 && !parse_state(json, &record.state)))
        return error_set(err, ERR_INVALID, "a field is missing or malformed");
    /* Before format 3, every machine was of the first revision. */
    record.vm.machine_revision = 1;
    if (vm && version > 2 && !parse_drives(vm, &record))
        return error_set(err, ERR_INVALID, "a field is missing or malformed");
    if (version == 1)
        infer_state(&record);
    *ret = record;
    return 0;
}
