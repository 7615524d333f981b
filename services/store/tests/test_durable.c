/* Uploads and fetches. SPACE_TEST_SEED changes the random ones. */
#include "tests/durable_fixture.h"

#include "census.h"
#include "durable/upload.h"
#include "snapshots.h"

#include "base/text.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int io_fd = -1;

static uint64_t bytes_read_so_far(void)
{
    char text[512] = "";
    assert_true(pread(io_fd, text, sizeof(text) - 1, 0) > 0);
    return strtoull(text + strlen("rchar: "), NULL, 10);
}

static void fill_and_take_base(void)
{
    scribble(A "/memory", 0, 2048);
    scribble(A "/disk", 1024, 1024);
    capture("base", BASE);
    restore("base");
}

/* The path of one of a snapshot's chunks of memory. */
static char *chunk_path(const char *id)
{
    AUTO(manifest_free) struct manifest manifest = {0};
    assert_ok(vault_get_manifest(&node.vault, id, &manifest, &err));
    AUTO_FREE char *key = vault_chunk_key(manifest.files[VM_MEMORY].chunks[0].digest);
    return xasprintf("objects/%s", key);
}

static void only_changed_pages_are_read_and_sent(UNUSED void **state)
{
    assert_int_equal(truncate(A "/disk", (off_t)MIB(65536)), 0);
    fill_and_take_base();
    capture("first", FULL);
    assert_in_range(upload("first"), MIB(12), MIB(13));

    /* A sibling, with a page in every 32 changed. */
    restore("base");
    for (uint32_t page = 0; page < 2048; page += 32)
        scribble(A "/memory", page, 1);
    capture("second", FULL);
    uint64_t before = bytes_read_so_far();
    assert_in_range(upload("second"), KIB(256), KIB(300));
    assert_in_range(bytes_read_so_far() - before, KIB(256), MIB(2));

    capture("checkpoint", FULL);
    scribble(A "/disk", 15000000, 32);
    capture("third", FULL);
    assert_in_range(upload("third"), KIB(128), KIB(160));
    assert_int_equal(upload("third"), 0);
}

static void pages_written_again_and_zeros_are_not_sent(UNUSED void **state)
{
    fill_and_take_base();
    capture("first", FULL);
    upload("first");
    AUTO_BUF struct buf memory = {0};
    assert_ok(fs_read(AT_FDCWD, A "/memory", MIB(16), &memory, &err));
    assert_ok(fs_replace(AT_FDCWD, A "/memory", memory.data, memory.length, 0660, FS_CACHED, &err));
    capture("second", FULL);
    assert_in_range(upload("second"), 1, KIB(16));
    assert_comes_back("second");
}

static void a_fetch_takes_what_it_can_from_an_ancestor(UNUSED void **state)
{
    fill_and_take_base();
    scribble(A "/memory", 700, 64);
    capture("s", FULL);
    upload("s");
    assert_comes_back("s");
    assert_in_range(objects_take_totals(node.vault.objects).downloaded_bytes, KIB(256), KIB(300));

    assert_ok(snapshots_delete(&pool, "base", &err));
    assert_comes_back("s");
    assert_true(objects_take_totals(node.vault.objects).downloaded_bytes > MIB(12));
}

static void change_at_random(void)
{
    const char *path = random_below(2) ? A "/memory" : A "/disk";
    uint32_t pages = 1 + random_below(random_below(6) ? 20 : 700);
    uint32_t page = random_below(2048);
    static const char zeros[64 * PAGE_BYTES];
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    off_t offset = (off_t)(page * PAGE_BYTES);
    switch (random_below(6)) {
    case 0:
        assert_int_equal(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
                                   (off_t)(pages * PAGE_BYTES)),
                         0);
        break;
    case 1:
        assert_true(pwrite(fd, zeros, 1 + random_below(sizeof(zeros)), offset + 9) > 0);
        break;
    case 2:
        assert_int_equal(truncate(A "/state", random_below(90000)), 0);
        write_at(A "/state", random_below(90000), "devices");
        break;
    default:
        scribble(path, page, pages);
    }
}

static void random_histories_come_back_byte_for_byte(UNUSED void **state)
{
    enum {
        ROUNDS = 24
    };
    struct {
        char id[8], fingerprint[DIGEST_SIZE];
        bool durable;
    } history[ROUNDS] = {0};
    node.task.threads = 3;
    assert_int_equal(truncate(A "/disk", MIB(11) + 123), 0);
    fill_and_take_base();

    for (uint32_t round = 0; round < ROUNDS; round++) {
        for (uint32_t i = random_below(12); i > 0; i--)
            change_at_random();
        text_format(history[round].id, sizeof(history[round].id), "s%u", round);
        capture(history[round].id, FULL);
        fingerprint(history[round].id, history[round].fingerprint);
        if ((history[round].durable = random_below(5) > 0))
            upload(history[round].id);

        uint32_t chosen = random_below(round + 1);
        uint32_t action = random_below(3);
        if (action == 0) {
            purge(history[chosen].id);
            history[chosen].durable = false;
            collect();
        } else if (history[chosen].durable) {
            assert_ok(snapshots_delete(&pool, history[chosen].id, &err));
            if (action == 1) {
                assert_ok(fetch(history[chosen].id));
                restore(history[chosen].id);
            }
        }
    }

    assert_ok(snapshots_delete(&pool, "base", &err));
    for (uint32_t i = 0; i < ROUNDS; i++)
        assert_ok(snapshots_delete(&pool, history[i].id, &err));
    for (uint32_t i = 0; i < ROUNDS; i++) {
        assert_int_equal(fetch(history[i].id), history[i].durable ? 0 : ERR_NOT_FOUND);
        char found[DIGEST_SIZE];
        if (history[i].durable) {
            fingerprint(history[i].id, found);
            assert_string_equal(found, history[i].fingerprint);
        }
        if (random_below(2))
            purge(history[i].id);
        collect();
    }
    for (uint32_t i = 0; i < ROUNDS; i++)
        purge(history[i].id);
    collect();
    assert_int_equal(count_objects(VAULT_CHUNKS) + count_objects(VAULT_UPLOADS), 0);
}

static void many_generations_leave_little_dead_weight(UNUSED void **state)
{
    char id[8];
    for (uint32_t round = 0; round < 12; round++) {
        /* Each leaves 16 pages of its own behind. */
        scribble(A "/memory", round * 16, 400);
        text_format(id, sizeof(id), "s%u", round);
        capture(id, FULL);
        upload(id);
    }
    AUTO(manifest_free) struct manifest manifest = {0};
    assert_ok(vault_get_manifest(&node.vault, id, &manifest, &err));
    const struct layout *memory = &manifest.files[VM_MEMORY];
    for (uint32_t i = 0; i < memory->chunk_count; i++)
        assert_true(memory->chunks[i].used_pages * 4 >= memory->chunks[i].pages);
}

static int failing_call;

static int fail_one_call(struct node *self, UNUSED const char *verb, UNUSED const char *key,
                         UNUSED size_t size_bytes)
{
    return self->calls == failing_call ? ERR_INTERNAL : 0;
}

static void a_transfer_that_fails_at_any_step_leaves_nothing_half_made(UNUSED void **state)
{
    scribble(A "/memory", 0, 600);
    capture("s", FULL);
    char before[DIGEST_SIZE];
    char after[DIGEST_SIZE];
    fingerprint("s", before);
    node.hook = fail_one_call;
    for (failing_call = 1; node.calls = 0, upload_run(&node.vault, "s", &err) < 0; failing_call++) {
        assert_int_equal(err.code, ERR_UNAVAILABLE);
        assert_string_equal(err.reason, "object_store");
        assert_int_equal(count_objects(VAULT_SNAPSHOTS), 0);
        assert_int_equal(count_entries("pool/store/manifests"), 0);
        assert_int_equal(collect(), 0);
    }
    assert_true(failing_call > 6);

    assert_ok(snapshots_delete(&pool, "s", &err));
    for (failing_call = 1; node.calls = 0, fetch("s") < 0; failing_call++) {
        assert_int_equal(err.code, ERR_UNAVAILABLE);
        assert_int_equal(count_entries("pool/store/snapshots"), 0);
        assert_int_equal(count_entries("pool/store/incoming"), 0);
    }
    assert_true(failing_call > 3);
    fingerprint("s", after);
    assert_string_equal(after, before);
}

static void assert_fetch_names(const char *path)
{
    assert_int_equal(fetch("s"), ERR_PRECONDITION);
    assert_string_equal(err.reason, "snapshot_damaged");
    assert_non_null(strstr(err.message, path + strlen("objects/")));
    assert_int_equal(count_entries("pool/store/snapshots") + count_entries("pool/store/incoming"),
                     0);
}

static void damage_is_named_and_a_later_upload_mends_it(UNUSED void **state)
{
    scribble(A "/memory", 0, 600);
    capture("s", FULL);
    upload("s");
    assert_ok(snapshots_delete(&pool, "s", &err));
    AUTO_FREE char *path = chunk_path("s");

    assert_int_equal(rename(path, "objects/aside"), 0);
    assert_fetch_names(path);
    assert_int_equal(rename("objects/aside", path), 0);
    write_at(path, 5000, "rot");
    assert_fetch_names(path);
    write_at(path, MIB(9), "too long");
    assert_fetch_names(path);
    assert_int_equal(truncate(path, 0), 0);
    assert_fetch_names(path);

    capture("twin", FULL);
    upload("twin");
    assert_int_equal(count_objects(VAULT_NOTES), 0);
    assert_ok(snapshots_delete(&pool, "twin", &err));
    assert_ok(fetch("s"));
    assert_ok(snapshots_delete(&pool, "s", &err));

    assert_int_equal(rename("objects/snapshots/s", "objects/aside"), 0);
    assert_int_equal(fetch("s"), ERR_NOT_FOUND);
    assert_string_equal(err.reason, "snapshot_lost");
    assert_int_equal(upload_run(&node.vault, "s", &err), ERR_NOT_FOUND);
    assert_int_equal(rename("objects/snapshots/twin", "objects/snapshots/s"), 0);
    assert_fetch_names("objects/snapshots/s");
    write_at("objects/aside", 100, "rot");
    assert_int_equal(rename("objects/aside", "objects/snapshots/s"), 0);
    assert_fetch_names("objects/snapshots/s");
    write_at("objects/snapshots/s", 0, "7");
    assert_int_equal(fetch("s"), ERR_UNSUPPORTED);
}

static void what_the_object_store_lost_is_not_relied_on(UNUSED void **state)
{
    fill_and_take_base();
    scribble(A "/memory", 100, 100);
    capture("first", FULL);
    upload("first");
    AUTO_MESSAGE Store__Snapshot *first = NULL;
    assert_ok(snapshots_get(&pool, "first", &first, &err));
    assert_int_equal(vault_holds(&node.vault, first, &err), 1);
    AUTO_FREE char *path = chunk_path("first");
    assert_int_equal(truncate(path, 0), 0);
    assert_int_equal(vault_holds(&node.vault, first, &err), 0);
    assert_int_equal(unlink(path), 0);
    assert_int_equal(vault_holds(&node.vault, first, &err), 0);

    /* Its ancestor has only part of that chunk. */
    capture("second", FULL);
    upload("second");
    purge("base");
    purge("first");
    assert_comes_back("second");
}

static void a_fetch_leaves_the_pools_reserve_alone(UNUSED void **state)
{
    scribble(A "/memory", 0, 4096);
    capture("s", FULL);
    upload("s");
    assert_ok(snapshots_delete(&pool, "s", &err));
    assert_ok(pool_commit(&pool, &err));
    struct pool_space space;
    assert_ok(pool_measure(&pool, &space, &err));
    pool.reserve_bytes = space.free_bytes - MIB(8);
    assert_int_equal(fetch("s"), ERR_CAPACITY);
    assert_string_equal(err.reason, "disk_full");
    pool.reserve_bytes = 0;
    assert_ok(fetch("s"));
}

static void a_full_directory_refuses_chunks_but_takes_notes(UNUSED void **state)
{
    struct objects *full = objects_open_directory(open("objects", O_RDONLY), UINT64_MAX / 2);
    capture("s", FULL);
    struct vault vault = {full, &node.task, &pool};
    assert_int_equal(upload_run(&vault, "s", &err), ERR_CAPACITY);
    assert_string_equal(err.reason, "object_store");
    assert_ok(objects_put(full, &node.task, VAULT_NOTES "n", &(struct buf){0}, OBJECTS_NOTE, &err));
    objects_close(full);
}

static void old_drafts_go_at_a_sweep_and_never_at_the_opening(UNUSED void **state)
{
    assert_int_equal(mkdir("objects/tmp", 0700), 0);
    write_at("objects/tmp/young", 0, "half");
    write_at("objects/tmp/old", 0, "half");
    assert_int_equal(utimensat(AT_FDCWD, "objects/tmp/old", (struct timespec[2]){0}, 0), 0);

    /* Services open it as root. */
    struct objects *objects = objects_open_directory(open("objects", O_RDONLY), 0);
    assert_int_equal(count_entries("objects/tmp"), 2);
    objects_sweep(objects);
    assert_int_equal(count_entries("objects/tmp"), 1);
    assert_text_at("objects/tmp/young", 0, "half");
    objects_close(objects);
}

static void only_a_list_that_would_not_fit_loses_its_lineages(UNUSED void **state)
{
    capture("base", BASE);
    capture("child", FULL);
    capture("grandchild", FULL);
    AUTO_MESSAGE Store__SnapshotList *list = NULL;
    assert_ok(snapshots_list(&pool, &list, &err));
    assert_int_equal(list->n_snapshots, 3);
    assert_true(list->snapshots[2]->info && list->snapshots[2]->lineage[0]);
    snapshots_fit_list(list, store__snapshot_list__get_packed_size(list) - 1);
    assert_true(list->snapshots[0]->info->is_base && list->snapshots[0]->info->shape);
    assert_string_equal(list->snapshots[2]->snapshot_id, "grandchild");
    assert_in_range(store__snapshot__get_packed_size(list->snapshots[2]), 1,
                    strlen("grandchild") + 16);
}

static void a_disk_alone_is_kept_and_booted_but_not_restored(UNUSED void **state)
{
    fill_and_take_base();
    write_at(A "/disk", 8, "work");
    capture("full", FULL);
    upload("full");
    Store__CopyDiskRequest copy = STORE__COPY_DISK_REQUEST__INIT;
    copy.snapshot_id = "disk";
    copy.source_id = "full";
    AUTO_MESSAGE Store__Snapshot *disk = NULL;
    assert_ok(snapshots_copy_disk(&pool, &copy, &disk, &err));
    assert_true(disk->info->disk_only);
    assert_in_range(disk->size_bytes, MIB(4), MIB(7));
    assert_in_range(upload("disk"), 1, KIB(16));
    purge("full");
    assert_comes_back("disk");

    Common__Shape shape = COMMON__SHAPE__INIT;
    shape.memory_mib = 128;
    shape.disk_mib = 64;
    Store__CreateVmRequest request = STORE__CREATE_VM_REQUEST__INIT;
    request.vm_id = VM_B;
    request.source_case = STORE__CREATE_VM_REQUEST__SOURCE_SNAPSHOT_ID;
    request.snapshot_id = "disk";
    AUTO_MESSAGE Store__VmFiles *files = NULL;
    assert_int_equal(vms_create(&pool, &request, &files, &err), ERR_PRECONDITION);
    request.source_case = STORE__CREATE_VM_REQUEST__SOURCE_BOOT;
    request.boot = &shape;
    request.disk_snapshot_id = "full";
    assert_int_equal(vms_create(&pool, &request, &files, &err), ERR_NOT_FOUND);
    assert_string_equal(err.reason, "snapshot_not_local");
    request.disk_snapshot_id = "disk";
    assert_ok(vms_create(&pool, &request, &files, &err));
    assert_text_at("pool/store/vms/" VM_B "/disk", 8, "work");
    assert_int_equal(stat_of("pool/store/vms/" VM_B "/disk").st_size, MIB(64));
}

static void eviction_leaves_out_bases_and_ranks_ancestors_last(UNUSED void **state)
{
    fill_and_take_base();
    capture("old", FULL);
    upload("old");
    capture("checkpoint", FULL);
    usleep(2000);
    capture("middle", FULL);
    upload("middle");
    capture("newest", DISK_ONLY);
    upload("newest");

    AUTO(census_free) struct census census = {0};
    assert_ok(census_take(&pool, &census, &err));
    assert_ok(census_mark_ancestors(&pool, &census, &err));
    assert_false(census_find(&census, "checkpoint")->durable);
    census_rank(&census);
    const char *expected[] = {"checkpoint", "middle", "old", "newest"};
    assert_int_equal(census.count, ARRAY_LEN(expected));
    for (size_t i = 0; i < census.count; i++)
        assert_string_equal(census.residents[i].snapshot->snapshot_id, expected[i]);
}

static void a_restart_sweeps_what_transfers_left(UNUSED void **state)
{
    capture("s", FULL);
    upload("s");
    assert_int_equal(mkdir("pool/store/incoming/s", 0700), 0);
    write_at("pool/store/incoming/s/disk", 0, "half");
    write_at("pool/store/manifests/gone", 0, "stale");
    assert_ok(fixture_restart());
    assert_int_equal(count_entries("pool/store/incoming"), 0);
    assert_int_equal(count_entries("pool/store/manifests"), 1);
}

int main(void)
{
    if (!fixture_init())
        return FIXTURE_SKIPPED;
    io_fd = open("/proc/self/io", O_RDONLY | O_CLOEXEC);
    const struct CMUnitTest tests[] = {
        DURABLE_TEST(only_changed_pages_are_read_and_sent),
        DURABLE_TEST(pages_written_again_and_zeros_are_not_sent),
        DURABLE_TEST(a_fetch_takes_what_it_can_from_an_ancestor),
        DURABLE_TEST(random_histories_come_back_byte_for_byte),
        DURABLE_TEST(many_generations_leave_little_dead_weight),
        DURABLE_TEST(a_transfer_that_fails_at_any_step_leaves_nothing_half_made),
        DURABLE_TEST(damage_is_named_and_a_later_upload_mends_it),
        DURABLE_TEST(what_the_object_store_lost_is_not_relied_on),
        DURABLE_TEST(a_fetch_leaves_the_pools_reserve_alone),
        DURABLE_TEST(a_full_directory_refuses_chunks_but_takes_notes),
        DURABLE_TEST(only_a_list_that_would_not_fit_loses_its_lineages),
        DURABLE_TEST(old_drafts_go_at_a_sweep_and_never_at_the_opening),
        DURABLE_TEST(a_disk_alone_is_kept_and_booted_but_not_restored),
        DURABLE_TEST(eviction_leaves_out_bases_and_ranks_ancestors_last),
        DURABLE_TEST(a_restart_sweeps_what_transfers_left),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
