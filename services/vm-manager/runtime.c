#include "runtime.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "metrics/metrics.h"
#include "node.h"
#include "settings/settings.h"
#include "store.pb-c.h"
#include "vm.h"
#include "json/json.h"

#include <string.h>

#define PROBE_FILE "runtime-probe.json"
#define PROBE_VERSION 1
#define PROBE_MEMORY_MIB 256

METRIC_GAUGE(runtime_info, "space_runtime_info", "1 for the runtime that new sandboxes get.",
             "runtime");

const struct vmm_driver *runtime_find(const char *runtime)
{
    static const struct vmm_driver *const drivers[] = {&firecracker_driver, &qemu_driver};
    for (size_t i = 0; i < ARRAY_LEN(drivers); i++)
        if (text_equal(drivers[i]->runtime, runtime))
            return drivers[i];
    return NULL;
}

static int read_version(const struct vmm_driver *driver, struct error *err)
{
    struct helper_vmm vmm = {driver->kind};
    struct privsep_message message = {&vmm, sizeof(vmm), &node.vmm_version,
                                      sizeof(node.vmm_version), -1};
    return privsep_call(node.helper, HELPER_VMM_VERSION, &message, err);
}

static char *describe_conditions(bool works)
{
    struct error ignored;
    AUTO_BUF struct buf boot_id = {0};
    if (!works)
        fs_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", KIB(1), &boot_id, &ignored);
    return xasprintf("%s; %s; %s; %s; %d; %.36s", node.vmm_version.text, node.host.kernel,
                     node.host.cpu_model, settings.guest_boot_args,
                     works ? 0 : (int)settings.probe_timeout_s, buf_text(&boot_id));
}

/* Returns 0 or the failure that was remembered, or 1 if nothing applies. */
static int recall_probe(struct error *err)
{
    AUTO_BUF struct buf text = {0};
    AUTO_JSON json_t *probe = NULL;
    if (fs_read(node.state_fd, PROBE_FILE, KIB(64), &text, err) < 0 ||
        json_parse(buf_text(&text), text.length, &probe, err) < 0 ||
        json_integer_value(json_object_get(probe, "version")) != PROBE_VERSION)
        return 1;
    bool works = json_is_true(json_object_get(probe, "works"));
    AUTO_FREE char *conditions = describe_conditions(works);
    if (!text_equal(json_get_text(probe, "conditions"), conditions))
        return 1;
    if (works)
        return 0;
    /* Whoever insists on Firecracker wants it tried again. */
    if (text_equal(settings.runtime, "firecracker"))
        return 1;
    return error_set(err, ERR_UNSUPPORTED, "%s (remembered; SPACE_RUNTIME=firecracker tries again)",
                     json_get_text(probe, "reason") ?: "");
}

static void remember_probe(const struct error *failure)
{
    struct error err;
    AUTO_FREE char *conditions = describe_conditions(!failure);
    AUTO_JSON json_t *probe = json_pack(
        "{s:i, s:b, s:o, s:o}", "version", PROBE_VERSION, "works", !failure, "reason",
        json_text(failure ? failure->message : NULL), "conditions", json_text(conditions));
    AUTO_FREE char *text = json_format(probe);
    if (fs_replace(node.state_fd, PROBE_FILE, text, strlen(text), 0644, FS_SYNCED, &err) < 0)
        log_warn("cannot remember the probe", LOG_ERROR(&err));
}

static int boot_a_guest(struct error *err)
{
    AUTO_MESSAGE Store__Description *store = NULL;
    int result = rpc_call(node.store, "Describe", NULL, &store, deadline_in(PEER_TIMEOUT_MS), err);
    if (result < 0)
        return result;
    const Store__Template *smallest = NULL;
    for (size_t i = 0; i < store->n_templates; i++)
        if (!smallest || store->templates[i]->size_bytes < smallest->size_bytes)
            smallest = store->templates[i];
    if (!smallest)
        return error_set(err, ERR_PRECONDITION, "the store has no template to boot");

    struct vm_identity wanted = {.driver = &firecracker_driver,
                                 .shape = {.vcpus = 1,
                                           .memory_mib = PROBE_MEMORY_MIB,
                                           .disk_mib = smallest->size_bytes / MIB(1) + 1}};
    text_copy(wanted.shape.template_digest, DIGEST_SIZE, smallest->digest);
    struct vm *vm = NULL;
    result = vm_start(&wanted, &(struct vm_plan){.timeout_ms = settings.probe_timeout_s * 1000},
                      &vm, err);
    vm_destroy(vm);
    return result;
}

static int probe_kvm(struct error *err)
{
    int result = recall_probe(err);
    if (result <= 0)
        return result;

    /* Only the VM's own failure is an answer. A store that is away or full says nothing of KVM. */
    log_info("booting a guest, to see whether KVM works");
    for (unsigned tries = 0;
         (result = boot_a_guest(err)) < 0 && (error_is_transient(result) || result == ERR_CAPACITY);
         tries++) {
        if (tries % 300 == 50)
            log_warn("cannot try KVM yet", LOG_ERROR(err));
        if (coro_sleep(200) < 0)
            return wait_error(err, ERR_CANCELED, "try KVM");
    }
    if (result < 0 && !vm_failed_to_start(err))
        return result;
    if (result < 0)
        result = error_set(err, ERR_UNSUPPORTED, "no guest boots on this KVM: %s", err->message);
    remember_probe(result < 0 ? err : NULL);
    return result;
}

static int use(const struct vmm_driver *driver)
{
    node.driver = driver;
    metric_set(&runtime_info, 1, driver->runtime);
    log_info("runtime chosen", LOG_TEXT("runtime", driver->runtime),
             LOG_TEXT("vmm", node.vmm_version.text));
    node_changed();
    return 0;
}

int runtime_choose(struct error *err)
{
    struct error why;
    int result = text_equal(settings.runtime, "qemu")
                     ? error_set(&why, ERR_UNSUPPORTED, "SPACE_RUNTIME=qemu")
                     : read_version(&firecracker_driver, &why) ?: probe_kvm(&why);
    if (result == 0)
        return use(&firecracker_driver);
    if (result == ERR_CANCELED || text_equal(settings.runtime, "firecracker")) {
        *err = why;
        return error_wrap(err, "Firecracker cannot run");
    }

    if (read_version(&qemu_driver, err) < 0)
        return error_wrap(err, "Firecracker is not in use (%.300s), and QEMU cannot be",
                          why.message);
    log_warn("sandboxes run in software emulation, which is not a security boundary",
             LOG_TEXT("because", why.message));
    return use(&qemu_driver);
}
