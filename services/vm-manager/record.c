#include "record.h"

#include "base/text.h"
#include "guest/link.h"
#include "json/json.h"

#define RECORD_VERSION 1

char *record_format(const struct record *record)
{
    AUTO_JSON json_t *json = json_pack("{s:i, s:I}", "version", RECORD_VERSION, "generation",
                                       (json_int_t)record->generation);
    const struct vm_identity *vm = &record->vm;
    if (!record->deleted)
        json_object_set_new(json, "vm",
                            json_pack("{s:s, s:s, s:i, s:I, s:s, s:i, s:i, s:i, s:o}", "id", vm->id,
                                      "runtime", record->runtime, "slot", vm->slot, "epoch",
                                      (json_int_t)vm->epoch, "template_digest",
                                      vm->shape.template_digest, "vcpus", vm->shape.vcpus,
                                      "memory_mib", vm->shape.memory_mib, "disk_mib",
                                      vm->shape.disk_mib, "failure", json_text(record->failure)));
    return json_format(json);
}

static bool parse_vm(json_t *json, struct record *record, struct error *err)
{
    const char *id, *runtime, *failure;
    json_int_t epoch;
    Common__Shape shape = COMMON__SHAPE__INIT;
    struct vm_identity *vm = &record->vm;
    if (json_unpack(json, "{s:s, s:s, s:i, s:I, s:s, s:i, s:i, s:i, s:s}", "id", &id, "runtime",
                    &runtime, "slot", &vm->slot, "epoch", &epoch, "template_digest",
                    &shape.template_digest, "vcpus", &shape.vcpus, "memory_mib", &shape.memory_mib,
                    "disk_mib", &shape.disk_mib, "failure", &failure) < 0)
        return false;
    vm->epoch = epoch;
    return uuid_is_valid(id) && vm->slot < SLOT_COUNT_MAX &&
           shape_from_message(&shape, &vm->shape, err) == 0 &&
           text_copy(vm->id, sizeof(vm->id), id) &&
           text_copy(record->runtime, sizeof(record->runtime), runtime) &&
           text_copy(record->failure, sizeof(record->failure), failure);
}

int record_parse(const char *text, size_t length, struct record *ret, struct error *err)
{
    AUTO_JSON json_t *json = NULL;
    int result = json_parse(text, length, &json, err);
    if (result < 0)
        return result;
    json_int_t version = json_integer_value(json_object_get(json, "version"));
    if (version > RECORD_VERSION)
        return error_set(err, ERR_UNSUPPORTED,
                         "it has format %lld, and this release knows only %d: run the release "
                         "that wrote it, or a later one",
                         version, RECORD_VERSION);

    json_t *generation = json_object_get(json, "generation");
    json_t *vm = json_object_get(json, "vm");
    struct record record = {.generation = json_integer_value(generation), .deleted = !vm};
    if (version < 1 || !json_is_integer(generation) || (vm && !parse_vm(vm, &record, err)))
        return error_set(err, ERR_INVALID, "a field is missing or malformed");
    *ret = record;
    return 0;
}
