/* Firecracker, under its jailer (firecracker_launch.c). Paths are names in the jail, which is the
 * VMM's root directory.
 *
 * A snapshot restores only into the same devices: raise the revision with any change to them. */
#include "drivers/boot_args.h"
#include "drivers/firecracker_api.h"
#include "drivers/vmm.h"
#include "guest/link.h"
#include "guest/versions.h"
#include "settings/settings.h"
#include "vm.h"

#define AUTO_API AUTO(firecracker_api_close)

/* A bucket holds this long's worth, which is also the longest burst. */
#define REFILL_MS 100
#define ENTROPY_BYTES_PER_S KIB(100)

/* A drive's id is also the name of its file. */
static const char *const drives[] = {"disk", DRIVE_NAME_LIST, NULL};
static const char *const early_drives[] = {"disk", EARLY_DRIVE_WRITABLE, EARLY_DRIVE_READ_ONLY,
                                           NULL};

static const struct {
    const char *id, *tap, *mac;
} interfaces[] = {
    {"data", LINK_DATA_TAP, LINK_DATA_GUEST_MAC},
    {"control", LINK_CONTROL_TAP, LINK_CONTROL_GUEST_MAC},
};

/* Firecracker makes its socket itself, a moment after it has started. */
static int open_api(struct vm *vm, struct firecracker_api *api, int64_t deadline, struct error *err)
{
    for (int64_t tries = 0;; tries++) {
        *api = (struct firecracker_api){.fd = vm_connect_vmm(vm, err), .deadline = deadline};
        if (api->fd != ERR_UNAVAILABLE || vm->ended || clock_ms() >= deadline)
            return MIN(api->fd, 0);
        if (coro_sleep(1 + tries / 8) < 0)
            return wait_error(err, ERR_CANCELED, "wait for Firecracker");
    }
}

static int call(struct vm *vm, const char *method, const char *path, json_t *body, int64_t deadline,
                struct error *err)
{
    AUTO_JSON json_t *owned = body;
    AUTO_API struct firecracker_api api = {.fd = -1};
    return open_api(vm, &api, deadline, err)
               ?: firecracker_api_call(&api, method, path, take(&owned), err);
}

/* One of size zero is no limit. */
static json_t *bucket(uint64_t per_s)
{
    return json_pack("{s:I, s:i}", "size", (json_int_t)((per_s * REFILL_MS + 999) / 1000),
                     "refill_time", REFILL_MS);
}

/* After every start, since a snapshot brings along the limits of its day. */
static int set_rate_limits(const struct vm *vm, const struct firecracker_api *api,
                           struct error *err)
{
    int result = 0;
    for (const char *const *id = vm_has_drives(vm) ? drives : early_drives; *id && result == 0;
         id++) {
        AUTO_FREE char *path = xasprintf("/drives/%s", *id);
        result = firecracker_api_call(
            api, "PATCH", path,
            json_pack("{s:s, s:{s:o, s:o}}", "drive_id", *id, "rate_limiter", "bandwidth",
                      bucket(MIB(settings.disk_mib_per_s)), "ops", bucket(settings.disk_ops_per_s)),
            err);
    }
    for (size_t i = 0; i < ARRAY_LEN(interfaces) && result == 0; i++) {
        AUTO_FREE char *path = xasprintf("/network-interfaces/%s", interfaces[i].id);
        AUTO_JSON json_t *limiter =
            json_pack("{s:o}", "bandwidth", bucket(MIB(settings.network_mib_per_s)));
        result =
            firecracker_api_call(api, "PATCH", path,
                                 json_pack("{s:s, s:O, s:O}", "iface_id", interfaces[i].id,
                                           "rx_rate_limiter", limiter, "tx_rate_limiter", limiter),
                                 err);
    }
    return result;
}

/* The guest sees its drives in this order, from vda on. None is marked as the root, which
 * the agent mounts. Without Writeback a drive would ignore the guest's flushes. */
static int add_drives(const struct firecracker_api *api, struct error *err)
{
    int result = 0;
    for (size_t i = 0; drives[i] && result == 0; i++) {
        AUTO_FREE char *path = xasprintf("/drives/%s", drives[i]);
        result = firecracker_api_call(api, "PUT", path,
                                      json_pack("{s:s, s:s, s:b, s:b, s:s}", "drive_id", drives[i],
                                                "path_on_host", drives[i], "is_root_device", false,
                                                "is_read_only", false, "cache_type", "Writeback"),
                                      err);
    }
    return result;
}

static int add_interfaces(const struct firecracker_api *api, struct error *err)
{
    int result = 0;
    for (size_t i = 0; i < ARRAY_LEN(interfaces) && result == 0; i++) {
        AUTO_FREE char *path = xasprintf("/network-interfaces/%s", interfaces[i].id);
        result = firecracker_api_call(api, "PUT", path,
                                      json_pack("{s:s, s:s, s:s}", "iface_id", interfaces[i].id,
                                                "host_dev_name", interfaces[i].tap, "guest_mac",
                                                interfaces[i].mac),
                                      err);
    }
    return result;
}

static int put(const struct firecracker_api *api, const char *path, json_t *body, struct error *err)
{
    return firecracker_api_call(api, "PUT", path, body, err);
}

static int firecracker_boot(struct vm *vm, int64_t deadline, struct error *err)
{
    const struct shape *shape = &vm->identity.shape;
    AUTO_FREE char *boot_args = xasprintf(BOOT_ARGS " reboot=k %s", settings.guest_boot_args);
    AUTO_API struct firecracker_api api = {.fd = -1};
    if (open_api(vm, &api, deadline, err) < 0 ||
        put(&api, "/machine-config",
            json_pack("{s:i, s:i, s:b}", "vcpu_count", shape->vcpus, "mem_size_mib",
                      shape->memory_mib, "track_dirty_pages", vm->identity.tracks_dirty_pages),
            err) < 0 ||
        put(&api, "/boot-source",
            json_pack("{s:s, s:s, s:o}", "kernel_image_path", "kernel", "initrd_path", "initramfs",
                      "boot_args", json_text(boot_args)),
            err) < 0 ||
        add_drives(&api, err) < 0 || add_interfaces(&api, err) < 0 ||
        put(&api, "/entropy",
            json_pack("{s:{s:o}}", "rate_limiter", "bandwidth", bucket(ENTROPY_BYTES_PER_S)),
            err) < 0 ||
        /* The balloon never inflates. It is there for the guest to report the pages that it has
         * freed, which Firecracker then gives back to the host. */
        put(&api, "/balloon",
            json_pack("{s:i, s:b, s:b}", "amount_mib", 0, "deflate_on_oom", true,
                      "free_page_reporting", true),
            err) < 0 ||
        put(&api, "/actions", json_pack("{s:s}", "action_type", "InstanceStart"), err) < 0)
        return error_failure(err->code);
    return set_rate_limits(vm, &api, err);
}

static int firecracker_restore(struct vm *vm, int64_t deadline, struct error *err)
{
    AUTO_API struct firecracker_api api = {.fd = -1};
    if (open_api(vm, &api, deadline, err) < 0 ||
        put(&api, "/snapshot/load",
            json_pack("{s:s, s:{s:s, s:s}, s:b, s:b}", "snapshot_path", "state", "mem_backend",
                      "backend_type", "File", "backend_path", "mapped-memory", "track_dirty_pages",
                      vm->identity.tracks_dirty_pages, "resume_vm", true),
            err) < 0)
        return error_failure(err->code);
    return set_rate_limits(vm, &api, err);
}

static int firecracker_pause(struct vm *vm, int64_t deadline, struct error *err)
{
    return call(vm, "PATCH", "/vm", json_pack("{s:s}", "state", "Paused"), deadline, err);
}

static int firecracker_resume(struct vm *vm, int64_t deadline, struct error *err)
{
    return call(vm, "PATCH", "/vm", json_pack("{s:s}", "state", "Resumed"), deadline, err);
}

/* A diff has the pages dirtied since the previous capture, so all captures land in one file. */
static int firecracker_capture(struct vm *vm, bool full, int64_t deadline, struct error *err)
{
    bool diff = !full && vm->identity.tracks_dirty_pages;
    return call(vm, "PUT", "/snapshot/create",
                json_pack("{s:s, s:s, s:s}", "snapshot_type", diff ? "Diff" : "Full",
                          "snapshot_path", "state", "mem_file_path", "memory"),
                deadline, err);
}

/* Given a path, Firecracker opens it anew, measures it and interrupts the guest. */
static int firecracker_grow_drive(struct vm *vm, uint32_t drive, UNUSED uint32_t size_mib,
                                  int64_t deadline, struct error *err)
{
    const char *name = drives[1 + drive];
    AUTO_FREE char *path = xasprintf("/drives/%s", name);
    return call(vm, "PATCH", path, json_pack("{s:s, s:s}", "drive_id", name, "path_on_host", name),
                deadline, err);
}

const struct vmm_driver firecracker_driver = {
    .kind = VMM_FIRECRACKER,
    .runtime = "firecracker",
    .revision = MACHINE_REVISION,
    .full_capture_writes_all = true,
    .boot = firecracker_boot,
    .restore = firecracker_restore,
    .pause = firecracker_pause,
    .resume = firecracker_resume,
    .capture = firecracker_capture,
    .grow_drive = firecracker_grow_drive,
};
