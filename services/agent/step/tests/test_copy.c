/* Copies between two directories that stand in for disks. */
#include "step/action.h"

#include "base/fs.h"
#include "base/tests/scratch.h"
#include "base/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

static struct error err;

static int enter(void **state)
{
    umask(022);
    return scratch_enter(state) < 0 || mkdir("from", 0755) < 0 || mkdir("to", 0755) < 0;
}

/* NOLINTBEGIN(cert-env33-c): the commands are these tests' own. */
static void shell(const char *command)
{
    if (geteuid() != 0) {
        print_message("giving files to root takes root\n");
        skip();
    }
    if (system(command) != 0)
        fail_msg("%s", command);
}
/* NOLINTEND(cert-env33-c) */

static int copy(const char *input, const char *action_text)
{
    AUTO_JSON json_t *action = json_loads(action_text, 0, NULL);
    AUTO_FREE char *root = xasprintf("%s/to", scratch);
    AUTO_CLOSE int fd = open(input, O_RDONLY | O_CLOEXEC);
    assert_non_null(action);
    shell("rm -rf to/.spaceport-step");
    return action_copy(root, action, fd, &err);
}

static void symlinks_lead_nowhere_outside_their_own_tree(UNUSED void **state)
{
    shell("mkdir -p from/d/lib to/usr/lib && echo in >from/real && ln -s /real from/abs &&"
          "ln -s ../../../real from/d/up && echo x >from/d/lib/x && ln -s /usr/lib to/lib &&"
          "ln -s ../../.. to/out && tar -C from -czf c.tar .");
    assert_int_equal(copy("c.tar", "{\"sources\": [\"abs\", \"d\"], \"dest\": \"/out\"}"), 0);
    shell("test $(cat to/abs) = in -a ! -L to/abs -a -L to/up -a -L to/lib -a -f to/usr/lib/x &&"
          "test ! -e to/.spaceport-step -a ! -e abs");
}

static void sources_that_overlap_become_separate_files(UNUSED void **state)
{
    shell("mkdir -p from/d/e && echo a >from/d/e/f && chown 5:6 from/d/e/f && chmod 4711 "
          "from/d/e/f &&"
          "tar -C from -cf c.tar d");
    assert_int_equal(
        copy("c.tar", "{\"sources\": [\"d/*/f\", \"d\"], \"dest\": \"/n\", \"into\": true}"), 0);
    shell("test \"$(stat -c '%h %u %g %a' to/n/f to/n/e/f | uniq)\" = '1 0 0 4711'");
}

static void another_stage_keeps_its_owners_and_hard_links(UNUSED void **state)
{
    shell("mkdir from/d && echo a >from/d/caf\xc3\xa9 && ln from/d/caf* from/d/b && chown 5:6 "
          "from/d/b &&"
          "ln -s d/b from/name && truncate -s 3M from/d/hole && echo end >>from/d/hole");
    AUTO_JSON json_t *pack = json_pack("{s:[s, s]}", "sources", "/d/.", "na?e");
    AUTO_FREE char *root = xasprintf("%s/from", scratch);
    AUTO_CLOSE int fd = open("p.tar", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(action_pack(root, pack, fd, &err), 0);
    assert_int_equal(copy("p.tar", "{\"sources\": [\"x\"], \"packed\": true, \"dest\": \"/n\"}"),
                     0);
    shell("test \"$(stat -c '%h %u:%g' to/n/caf\xc3\xa9 to/n/name | xargs)\" = '2 5:6 1 5:6' &&"
          "cmp from/d/hole to/n/hole");
}

static void add_unpacks_only_archives(UNUSED void **state)
{
    shell(
        "mkdir -p in/tmp && mkdir -m 1777 to/tmp && echo a >in/tmp/f && chown 5 in/tmp/f &&"
        "tar -C in -cJf from/a.bin tmp/f && echo text | gzip >from/b.tar.gz && touch from/empty &&"
        "tar -C from -cf c.tar .");
    assert_int_equal(copy("c.tar", "{\"sources\": [\"*\"], \"extract\": true, \"dest\": \"/\"}"),
                     0);
    shell("test \"$(stat -c '%u %a' to/tmp to/tmp/f | xargs)\" = '0 1777 5 644' &&"
          "test -f to/b.tar.gz -a -f to/empty -a ! -e to/a.bin");
}

static void an_archive_replaces_a_directory(UNUSED void **state)
{
    shell(
        "mkdir -p in to/certs to/kept && touch to/certs/old to/kept/f && ln -s pki in/certs &&"
        "ln -s kept to/link && touch in/link && tar -C in -cf from/a . && tar -C from -cf c.tar a");
    assert_int_equal(copy("c.tar", "{\"sources\": [\"a\"], \"extract\": true, \"dest\": \"/\"}"),
                     0);
    shell("test $(readlink to/certs) = pki -a -f to/link -a -f to/kept/f");
}

static void what_cannot_be_copied_is_named(UNUSED void **state)
{
    shell("touch from/a from/b && mkdir -p to/d/a && tar -C from -cf c.tar . && echo no >bad &&"
          "tar -C from -Pcf up.tar ../from/a");
    const char *const cases[][3] = {
        {"c.tar", "{\"sources\": [\"c\"], \"dest\": \"/\"}", "c is not in the build's context"},
        {"c.tar", "{\"sources\": [\"?\"], \"dest\": \"/f\"}", "several files go to /f"},
        {"c.tar", "{\"sources\": [\"a\"], \"dest\": \"/d\"}", "write /d/a: Is a directory"},
        {"c.tar", "{\"sources\": [\"a\"], \"dest\": \"/f\", \"owner\": \"nobody\"}", "\"nobody\""},
        {"bad", "{\"sources\": [\"a\"], \"dest\": \"/f\"}", "read the tar archive"},
        {"up.tar", "{\"sources\": [\"a\"], \"dest\": \"/f\"}", "'..'"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        if (copy(cases[i][0], cases[i][1]) == 0 || !strstr(err.message, cases[i][2]))
            fail_msg("%s: %s", cases[i][1], err.message);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, enter, scratch_remove)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(symlinks_lead_nowhere_outside_their_own_tree),
        TEST(sources_that_overlap_become_separate_files),
        TEST(another_stage_keeps_its_owners_and_hard_links),
        TEST(add_unpacks_only_archives),
        TEST(an_archive_replaces_a_directory),
        TEST(what_cannot_be_copied_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
