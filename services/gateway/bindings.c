#include "bindings.h"

#include "flows.h"
#include "pins.h"
#include "proxy/proxy.h"
#include "tcp.h"
#include "udp.h"

#include "base/log.h"
#include "base/message.h"
#include "base/text.h"
#include "guest/link.h"
#include "metrics/metrics.h"

#include <errno.h>
#include <unistd.h>

/* The file is this line, then a BindRequest without its names. */
#define BINDING_HEADER "spaceport binding 1\n"
#define BINDING_MAX_BYTES MIB(8)
#define FILE_NAME_SIZE 24

METRIC_GAUGE(bound_count, "space_egress_sandboxes", "Sandboxes whose slots are being served.");

static struct slots *slots;
static int dir_fd = -1;
static const struct platform *platform;

/* By the slot's number. */
static struct place {
    struct lock lock;
    struct binding *binding;
} places[SLOT_COUNT_MAX];

static const char *file_name(uint32_t number, const char *suffix, char name[FILE_NAME_SIZE])
{
    text_format(name, FILE_NAME_SIZE, "%u.%s", number, suffix);
    return name;
}
#define FILE_NAME(number, suffix) file_name(number, suffix, (char[FILE_NAME_SIZE]){0})

static void binding_free(struct binding **pointer)
{
    struct binding *binding = take(pointer);
    if (!binding)
        return;
    group_stop(&binding->coroutines);
    for (size_t i = 0; i < SLOT_SOCKET_KINDS; i++)
        close_fd(&binding->sockets[i]);
    lookups_free(&binding->lookups);
    tickets_clear(&binding->tickets);
    names_close(binding->names);
    policy_free(binding->policy);
    free(binding);
    metric_add(&bound_count, -1);
}

/* It has no policy yet, and is not being served. */
static int binding_new(uint32_t number, struct binding **ret, struct error *err)
{
    AUTO(binding_free) struct binding *binding = xcalloc(1, sizeof(*binding));
    metric_add(&bound_count, 1);
    gateway__traffic__init(&binding->traffic);
    for (size_t i = 0; i < SLOT_SOCKET_KINDS; i++)
        binding->sockets[i] = -1;
    for (enum slot_socket kind = 0; kind < SLOT_SOCKET_KINDS; kind++)
        if ((binding->sockets[kind] = pins_open_socket(number, kind, err)) < 0)
            return error_failure(err->code);

    int fd = openat(dir_fd, FILE_NAME(number, "names"), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(err, errno, "open the names of slot %u", number);
    if (names_open(fd, &binding->names, err) < 0)
        return error_failure(err->code);
    *ret = take(&binding);
    return 0;
}

static int write_binding(uint32_t number, const Gateway__BindRequest *request, struct error *err)
{
    Gateway__BindRequest kept = *request;
    kept.names = NULL;
    AUTO_BUF struct buf file = {0};
    buf_puts(&file, BINDING_HEADER);
    char *room = buf_reserve(&file, gateway__bind_request__get_packed_size(&kept));
    buf_commit(&file, gateway__bind_request__pack(&kept, (uint8_t *)room));
    return fs_replace(dir_fd, FILE_NAME(number, "binding"), file.data, file.length, 0600, FS_CACHED,
                      err);
}

static int read_binding(uint32_t number, Gateway__BindRequest **ret, struct error *err)
{
    AUTO_BUF struct buf file = {0};
    if (fs_read(dir_fd, FILE_NAME(number, "binding"), BINDING_MAX_BYTES, &file, err) < 0)
        return error_failure(err->code);
    const char *packed = text_after(buf_text(&file), BINDING_HEADER);
    *ret = packed ? gateway__bind_request__unpack(NULL, file.length - (size_t)(packed - file.data),
                                                  (const uint8_t *)packed)
                  : NULL;
    return *ret ? 0 : error_set(err, ERR_INVALID, "the binding is damaged, or of a later release");
}

/* A bad entry costs the guest one lookup, which is no reason to keep it from waking. */
static int restore_names(struct binding *binding, const Gateway__Names *names, struct error *err)
{
    if (!names || names_count(binding->names) > 0)
        return 0;
    for (size_t i = 0; i < MIN(names->n_names, NAMES_MAX); i++) {
        int result =
            names_restore(binding->names, names->names[i]->name, names->names[i]->address, err);
        if (result < 0 && result != ERR_INVALID)
            return result;
    }
    return 0;
}

static void policy_release(struct policy **policy)
{
    policy_free(*policy);
}

/* With the slot's lock. */
static int apply(uint32_t number, const Gateway__BindRequest *request, struct error *err)
{
    if (!uuid_is_valid(request->sandbox_id))
        return error_set(err, ERR_INVALID, "malformed sandbox id");
    AUTO(policy_release) struct policy *policy = NULL;
    if (policy_compile(platform, request->network ? request->network->rules : "", &policy, err) < 0)
        return error_wrap(err, "the sandbox's network rules");

    AUTO(binding_free) struct binding *fresh = NULL;
    if (!places[number].binding && binding_new(number, &fresh, err) < 0)
        return err->code;
    struct binding *binding = fresh ?: places[number].binding;
    if (restore_names(binding, request->names, err) < 0 || write_binding(number, request, err) < 0)
        return err->code;

    text_copy(binding->events.sandbox_id, UUID_SIZE, request->sandbox_id);
    bool had_credentials = binding->policy && policy_credentials(binding->policy);
    policy_free(binding->policy);
    binding->policy = take(&policy);
    tickets_clear(&binding->tickets);
    if (had_credentials)
        proxy_review();
    if (fresh) {
        group_spawn(&binding->coroutines, tcp_serve, binding);
        group_spawn(&binding->coroutines, udp_serve, binding);
        places[number].binding = take(&fresh);
    }
    flows_revoke(binding);
    return 0;
}

/* Returns the number of the VM's slot, whose lock the caller then holds. */
static int lock_slot(const char *vm_id, struct error *err)
{
    int number = slots_find(slots, vm_id, err);
    if (number < 0)
        return number;
    int result = lock_acquire(&places[number].lock, NO_DEADLINE);
    if (result < 0)
        return wait_error(err, result, "wait for the slot");
    if (slots_find(slots, vm_id, err) == number)
        return number;
    lock_release(&places[number].lock);
    return error_set(err, ERR_NOT_FOUND, "the slot of VM %s has been released", vm_id);
}

int bindings_bind(const Gateway__BindRequest *request, struct error *err)
{
    int number = lock_slot(request->vm_id, err);
    if (number < 0)
        return number;
    int result = apply((uint32_t)number, request, err);
    lock_release(&places[number].lock);
    return result;
}

static int remove_file(const char *name, struct error *err)
{
    if (unlinkat(dir_fd, name, 0) < 0 && errno != ENOENT)
        return error_errno(err, errno, "remove %s", name);
    return 0;
}

int bindings_release(const char *vm_id, struct error *err)
{
    int number = lock_slot(vm_id, err);
    if (number < 0)
        return number == ERR_NOT_FOUND ? 0 : number;
    binding_free(&places[number].binding);
    /* The files go first, so that the next slot of this number cannot come upon them. */
    int result = remove_file(FILE_NAME(number, "binding"), err)
                     ?: remove_file(FILE_NAME(number, "names"), err)
                     ?: slots_release(slots, vm_id, err);
    lock_release(&places[number].lock);
    return result;
}

int bindings_find(const char *vm_id, const struct binding **ret, struct error *err)
{
    int number = slots_find(slots, vm_id, err);
    if (number < 0)
        return number;
    *ret = places[number].binding;
    return 0;
}

struct numbers {
    uint32_t *at;
    size_t count;
};

static void note_number(UNUSED const char *vm_id, uint32_t number, void *arg)
{
    struct numbers *numbers = arg;
    numbers->at[numbers->count++] = number;
}

static void adopt(uint32_t number)
{
    struct error err;
    AUTO_MESSAGE Gateway__BindRequest *request = NULL;
    int result = read_binding(number, &request, &err);
    if (result == ERR_NOT_FOUND)
        return;
    if (result < 0 || bindings_bind(request, &err) < 0)
        log_error("a slot stays closed", LOG_INT("slot", number), LOG_ERROR(&err));
}

void bindings_start(struct slots *held_slots, int notes_fd, const struct platform *rules)
{
    slots = held_slots;
    dir_fd = notes_fd;
    platform = rules;
    metric_set(&bound_count, 0);

    struct numbers held = {.at = xcalloc(slots_held_count(slots) + 1, sizeof(uint32_t))};
    slots_each_held(slots, note_number, &held);
    for (size_t i = 0; i < held.count; i++)
        adopt(held.at[i]);
    free(held.at);
}

void bindings_stop(void)
{
    for (size_t i = 0; i < SLOT_COUNT_MAX; i++)
        if (places[i].binding)
            binding_free(&places[i].binding);
}
