#include "tests/durable_fixture.h"

#include "durable/collect.h"
#include "durable/fetch.h"
#include "durable/upload.h"
#include "objects/backend.h"
#include "snapshots.h"

#include "crypto/sha256.h"

#include <string.h>
#include <unistd.h>

struct node node, other_node;
static uint64_t random_state;

struct watched {
    struct objects objects;
    struct objects *inner;
    struct node *node;
};

static struct objects *inner(struct objects *objects)
{
    return ((struct watched *)objects)->inner;
}

static int watch(struct objects *objects, const char *verb, const char *key, size_t size_bytes,
                 struct error *error)
{
    struct node *owner = ((struct watched *)objects)->node;
    if (!owner->hook)
        return 0;
    owner->calls++;
    int result = owner->hook(owner, verb, key, size_bytes);
    return result < 0 ? error_set(error, result, "spoiled") : 0;
}

static int put(struct objects *objects, struct task *task, const char *key, const struct buf *data,
               enum objects_use use, struct error *error)
{
    return watch(objects, "put", key, data->length, error)
               ?: objects_put(inner(objects), task, key, data, use, error);
}

static int get(struct objects *objects, struct task *task, const char *key, size_t max_bytes,
               struct buf *out, struct error *error)
{
    return watch(objects, "get", key, 0, error)
               ?: objects_get(inner(objects), task, key, max_bytes, out, error);
}

static int has(struct objects *objects, struct task *task, const char *key, struct error *error)
{
    return watch(objects, "has", key, 0, error) ?: objects_has(inner(objects), task, key, error);
}

static int erase(struct objects *objects, struct task *task, const char *key, struct error *error)
{
    return watch(objects, "delete", key, 0, error)
               ?: objects_delete(inner(objects), task, key, error);
}

static int list(struct objects *objects, struct task *task, const char *prefix, struct listing *out,
                struct error *error)
{
    return watch(objects, "list", prefix, 0, error)
               ?: objects_list(inner(objects), task, prefix, out, error);
}

static void close_watched(struct objects *objects)
{
    objects_close(inner(objects));
    free(objects);
}

static void node_open(struct node *opened)
{
    static const struct objects_ops ops = {put, get, has, erase, list, close_watched, NULL};
    struct watched *watched = xcalloc(1, sizeof(*watched));
    watched->objects.ops = &ops;
    watched->inner = objects_open_directory(open("objects", O_RDONLY | O_CLOEXEC), 0);
    watched->node = opened;
    *opened = (struct node){.vault = {&watched->objects, &opened->task, &pool}};
}

int durable_setup(void **state)
{
    fixture_setup(state);
    assert_int_equal(mkdir("objects", 0700), 0);
    node_open(&node);
    node_open(&other_node);
    random_state = strtoull(getenv("SPACE_TEST_SEED") ?: "1", NULL, 10) * 2 + 1;
    assert_ok(boot_vm(VM_A, SEED_MIB, NULL));
    assert_int_equal(truncate(A "/memory", MIB(16)), 0);
    write_at(A "/state", 0, "devices");
    return 0;
}

int durable_teardown(void **state)
{
    objects_close(node.vault.objects);
    objects_close(other_node.vault.objects);
    assert_ok(fs_remove_tree(AT_FDCWD, "objects", &err));
    assert_ok(pool_commit(&pool, &err));
    return fixture_teardown(state);
}

static uint64_t next_random(void)
{
    random_state ^= random_state << 13;
    random_state ^= random_state >> 7;
    random_state ^= random_state << 17;
    return random_state;
}

uint32_t random_below(uint32_t limit)
{
    return (uint32_t)(next_random() >> 16) % limit;
}

void scribble(const char *path, uint32_t page, uint32_t pages)
{
    size_t length = pages * PAGE_BYTES;
    AUTO_FREE uint64_t *data = xmalloc(length);
    for (size_t i = 0; i < length / sizeof(*data); i++)
        data[i] = next_random();
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    assert_int_equal(pwrite(fd, data, length, (off_t)(page * PAGE_BYTES)), length);
}

void capture(const char *id, enum capture_kind kind)
{
    Common__Shape shape = COMMON__SHAPE__INIT;
    Store__SnapshotInfo info = STORE__SNAPSHOT_INFO__INIT;
    info.shape = &shape;
    info.is_base = kind == BASE;
    info.disk_only = kind == DISK_ONLY;
    info.names = (ProtobufCBinaryData){5, (uint8_t *)"names"};
    Store__CreateSnapshotRequest request = STORE__CREATE_SNAPSHOT_REQUEST__INIT;
    request.snapshot_id = (char *)id;
    request.vm_id = VM_A;
    request.info = &info;
    AUTO_MESSAGE Store__Snapshot *snapshot = NULL;
    assert_ok(snapshots_create(&pool, &request, &snapshot, &err));
}

void restore(const char *id)
{
    Store__CreateVmRequest request = STORE__CREATE_VM_REQUEST__INIT;
    request.vm_id = VM_A;
    request.source_case = STORE__CREATE_VM_REQUEST__SOURCE_SNAPSHOT_ID;
    request.snapshot_id = (char *)id;
    AUTO_MESSAGE Store__VmFiles *files = NULL;
    assert_ok(vms_delete(&pool, VM_A, &err));
    assert_ok(vms_create(&pool, &request, &files, &err));
}

void fingerprint(const char *id, char out[DIGEST_SIZE])
{
    AUTO_MESSAGE Store__Snapshot *snapshot = NULL;
    assert_ok(snapshots_get(&pool, id, &snapshot, &err));
    struct sha256 *hash = sha256_new();
    sha256_update(hash, snapshot->info->names.data, snapshot->info->names.len);
    AUTO_FREE char *block = xmalloc(MIB(1));
    for (size_t i = 0; i < snapshots_file_count(snapshot); i++) {
        AUTO_FREE char *path = xasprintf("pool/store/snapshots/%s/%s", id, vm_files[i]);
        off_t size = stat_of(path).st_size;
        sha256_update(hash, &size, sizeof(size));
        AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
        for (ssize_t got; (got = read(fd, block, MIB(1))) > 0;)
            sha256_update(hash, block, (size_t)got);
    }
    sha256_finish(hash, out);
    sha256_free(hash);
}

uint64_t upload(const char *id)
{
    objects_take_totals(node.vault.objects);
    assert_ok(upload_run(&node.vault, id, &err));
    return objects_take_totals(node.vault.objects).uploaded_bytes;
}

int fetch(const char *id)
{
    struct fetch *begun = NULL;
    int result = fetch_begin(&node.vault, id, &begun, &err)
                     ?: fetch_download(begun, &err) ?: fetch_finish(begun, &err);
    fetch_free(begun);
    return result;
}

void purge(const char *id)
{
    assert_ok(snapshots_delete(&pool, id, &err));
    assert_ok(vault_forget(&node.vault, id, &err));
}

uint64_t collect(void)
{
    uint64_t deleted = 0;
    assert_ok(collect_run(&other_node.vault, &deleted, &err));
    return deleted;
}

size_t count_objects(const char *prefix)
{
    AUTO(listing_free) struct listing listing = {0};
    assert_ok(objects_list(inner(node.vault.objects), &node.task, prefix, &listing, &err));
    return listing.count;
}

void assert_comes_back(const char *id)
{
    char before[DIGEST_SIZE];
    char after[DIGEST_SIZE];
    fingerprint(id, before);
    assert_ok(snapshots_delete(&pool, id, &err));
    assert_ok(fetch(id));
    fingerprint(id, after);
    assert_string_equal(after, before);
}
