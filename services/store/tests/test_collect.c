/* The collection of chunks, against another node's uploads. The snapshots "old" and "new" have the
 * same contents, so an upload of "new" wants the very chunks that purging "old" left unused. */
#include "tests/durable_fixture.h"

#include "durable/collect.h"
#include "durable/upload.h"
#include "snapshots.h"

#include "base/text.h"

#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <time.h>

static void leave_garbage(void)
{
    assert_ok(vault_forget(&node.vault, "new", &err));
    upload("old");
    assert_ok(vault_forget(&node.vault, "old", &err));
    assert_ok(fs_remove_tree(pool.fd, "manifests/old", &err));
}

static int setup(void **state)
{
    durable_setup(state);
    scribble(A "/memory", 0, 20);
    capture("old", FULL);
    capture("new", FULL);
    leave_garbage();
    return 0;
}

static bool is_whole(const char *id)
{
    AUTO_MESSAGE Store__Snapshot *snapshot = NULL;
    assert_ok(snapshots_get(&pool, id, &snapshot, &err));
    return vault_holds(&node.vault, snapshot, &err) == 1;
}

/* The upload has a thread, but only one side runs at a time: before each call to the object store,
 * a coin says which. */
static struct {
    sem_t upload_turn, collector_turn;
    bool upload_ended, collector_ended;
    uint32_t switch_odds;
    int result;
} race;

static int on_upload_call(UNUSED struct node *self, const char *verb, const char *key,
                          UNUSED size_t size_bytes)
{
    bool may_wait = text_equal(verb, "get") && text_after(key, VAULT_CONDEMNED);
    if (!race.collector_ended && (may_wait || random_below(race.switch_odds) == 0)) {
        sem_post(&race.collector_turn);
        sem_wait(&race.upload_turn);
    }
    return 0;
}

static int on_collector_call(UNUSED struct node *self, UNUSED const char *verb,
                             UNUSED const char *key, UNUSED size_t size_bytes)
{
    if (!race.upload_ended && random_below(race.switch_odds) == 0) {
        sem_post(&race.upload_turn);
        sem_wait(&race.collector_turn);
    }
    return 0;
}

static void *run_upload(UNUSED void *arg)
{
    struct error own;
    sem_wait(&race.upload_turn);
    race.result = upload_run(&node.vault, "new", &own);
    race.upload_ended = true;
    sem_post(&race.collector_turn);
    return NULL;
}

static void no_interleaving_costs_an_upload_its_chunks(UNUSED void **state)
{
    int spared = 0;
    int deleted = 0;
    for (uint32_t round = 0; round < 100; round++) {
        race = (__typeof__(race)){.switch_odds = 2 + round % 8};
        sem_init(&race.upload_turn, 0, 0);
        sem_init(&race.collector_turn, 0, 0);
        node.hook = on_upload_call;
        other_node.hook = on_collector_call;
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, run_upload, NULL), 0);
        *(collect() ? &deleted : &spared) += 1;
        race.collector_ended = true;
        sem_post(&race.upload_turn);
        pthread_join(thread, NULL);

        node.hook = other_node.hook = NULL;
        assert_int_equal(race.result, 0);
        assert_true(is_whole("new"));
        leave_garbage();
    }
    assert_true(spared > 0 && deleted > 0);
}

static void make_older(const char *directory, time_t age_s)
{
    AUTO(fs_names_free) struct fs_names list = {0};
    assert_ok(fs_list(AT_FDCWD, directory, &list, &err));
    assert_int_equal(list.count, 1);
    AUTO_FREE char *path = xasprintf("%s/%s", directory, list.names[0]);
    struct timespec then = {.tv_sec = time(NULL) - age_s};
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, 0), 0);
}

static int refuse_deletes(UNUSED struct node *self, const char *verb, UNUSED const char *key,
                          UNUSED size_t size_bytes)
{
    return text_equal(verb, "delete") ? ERR_INTERNAL : 0;
}

static int give_up_waiting(struct node *self, UNUSED const char *verb, const char *key,
                           UNUSED size_t size_bytes)
{
    static int looks;
    if (text_after(key, VAULT_CONDEMNED) && ++looks % 2 == 0)
        self->task.canceled = true;
    return 0;
}

static void a_dead_collector_holds_up_only_its_chunks_and_only_for_a_while(UNUSED void **state)
{
    uint64_t deleted = 0;
    other_node.hook = refuse_deletes;
    assert_int_equal(collect_run(&other_node.vault, &deleted, &err), ERR_UNAVAILABLE);
    other_node.hook = NULL;
    node.hook = give_up_waiting;
    assert_int_equal(upload_run(&node.vault, "new", &err), ERR_CANCELED);
    node.task.canceled = false;
    node.hook = NULL;

    scribble(A "/disk", 0, 1);
    capture("unrelated", DISK_ONLY);
    upload("unrelated");

    make_older("objects/notes", CONDEMNED_LIFE_S + 5);
    upload("new");
    assert_int_equal(collect(), 0);
    assert_int_equal(count_objects(VAULT_NOTES), 0);
}

static int refuse_the_manifest(UNUSED struct node *self, const char *verb, const char *key,
                               UNUSED size_t size_bytes)
{
    return text_equal(verb, "put") && text_after(key, VAULT_SNAPSHOTS) ? ERR_INTERNAL : 0;
}

static void a_dead_upload_keeps_its_chunks_for_a_day(UNUSED void **state)
{
    node.hook = refuse_the_manifest;
    assert_int_equal(upload_run(&node.vault, "new", &err), ERR_UNAVAILABLE);
    make_older("objects/uploads", UPLOAD_LIFE_S - 60);
    assert_int_equal(collect(), 0);
    make_older("objects/uploads", UPLOAD_LIFE_S + 60);
    assert_true(collect() > 0);
    purge("new");
    assert_int_equal(count_objects(VAULT_CHUNKS) + count_objects(VAULT_UPLOADS), 0);
}

static int refuse_bytes(UNUSED struct node *self, UNUSED const char *verb, UNUSED const char *key,
                        size_t size_bytes)
{
    return size_bytes > 0 ? ERR_CAPACITY : 0;
}

static void a_store_that_takes_no_more_bytes_is_still_collected(UNUSED void **state)
{
    other_node.hook = refuse_bytes;
    assert_true(collect() > 0);
    assert_int_equal(count_objects(VAULT_CHUNKS) + count_objects(VAULT_NOTES), 0);
}

static void a_manifest_that_cannot_be_read_stops_the_collection(UNUSED void **state)
{
    upload("new");
    size_t chunks = count_objects(VAULT_CHUNKS);
    static const char *const heads[] = {"2", "x"};
    for (size_t i = 0; i < ARRAY_LEN(heads); i++) {
        write_at("objects/snapshots/new", 0, heads[i]);
        uint64_t deleted = 0;
        assert_true(collect_run(&node.vault, &deleted, &err) < 0);
        assert_non_null(strstr(err.message, "snapshots/new"));
        assert_int_equal(count_objects(VAULT_CHUNKS), chunks);
    }
    purge("new");
    assert_int_equal(collect(), chunks);
}

static int purge_meanwhile(UNUSED struct node *self, UNUSED const char *verb, const char *key,
                           UNUSED size_t size_bytes)
{
    if (text_after(key, VAULT_CHUNKS)) {
        assert_ok(vault_forget(&other_node.vault, "new", &err));
        collect();
    }
    return 0;
}

static void a_purge_during_a_fetch_is_not_taken_for_damage(UNUSED void **state)
{
    upload("new");
    assert_ok(snapshots_delete(&pool, "new", &err));
    node.hook = purge_meanwhile;
    assert_int_equal(fetch("new"), ERR_NOT_FOUND);
    assert_string_equal(err.reason, "snapshot_lost");
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, setup, durable_teardown)

int main(void)
{
    if (!fixture_init())
        return FIXTURE_SKIPPED;
    const struct CMUnitTest tests[] = {
        TEST(no_interleaving_costs_an_upload_its_chunks),
        TEST(a_dead_collector_holds_up_only_its_chunks_and_only_for_a_while),
        TEST(a_dead_upload_keeps_its_chunks_for_a_day),
        TEST(a_store_that_takes_no_more_bytes_is_still_collected),
        TEST(a_manifest_that_cannot_be_read_stops_the_collection),
        TEST(a_purge_during_a_fetch_is_not_taken_for_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
