#include "launch.h"

#include "defaults.h"

#include "base/buf.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* The variables are names and values by turns, then NULL. */
static int prepare(char *program, char **variables, struct launch *ret)
{
    Guest__Variable storage[4], *env[4];
    Guest__Command command = GUEST__COMMAND__INIT;
    command.argv = &program;
    command.n_argv = 1;
    command.user = "root";
    command.env = env;
    for (; *variables; variables += 2, command.n_env++) {
        Guest__Variable *variable = env[command.n_env] = &storage[command.n_env];
        guest__variable__init(variable);
        variable->name = variables[0];
        variable->value = variables[1];
    }
    struct error err;
    return launch_prepare(&command, ret, &err);
}

static void assert_joined(char **strings, const char *expected)
{
    AUTO_BUF struct buf joined = {0};
    for (; strings && *strings; strings++)
        buf_printf(&joined, "%s ", *strings);
    assert_string_equal(buf_text(&joined), expected);
}

static void a_later_variable_wins(UNUSED void **state)
{
    AUTO(launch_free) struct launch launch = {0};
    char *variables[] = {"AB", "1", "A", "2", "AB", "x=y", "LANG", "", NULL};
    assert_int_equal(prepare("sh", variables, &launch), 0);
    assert_joined(launch.env + 5, "LANG= AB=x=y A=2 ");
}

static void the_commands_own_path_is_searched(UNUSED void **state)
{
    AUTO(launch_free) struct launch launch = {0};
    assert_int_equal(prepare("sh", (char *[]){"PATH", "/a::b", NULL}, &launch), 0);
    assert_joined(launch.programs, "/a/sh sh b/sh ");
}

static void a_name_with_a_slash_is_not_searched_for(UNUSED void **state)
{
    AUTO(launch_free) struct launch launch = {0};
    assert_int_equal(prepare("bin/sh", (char *[]){NULL}, &launch), 0);
    assert_joined(launch.programs, "bin/sh ");
}

static void malformed_commands_are_refused(UNUSED void **state)
{
    struct launch launch;
    assert_int_equal(prepare("", (char *[]){NULL}, &launch), ERR_INVALID);
    assert_int_equal(prepare("sh", (char *[]){"A=B", "1", NULL}, &launch), ERR_INVALID);
    assert_int_equal(prepare("sh", (char *[]){"", "1", NULL}, &launch), ERR_INVALID);
}

static void the_template_sets_what_the_command_does_not(UNUSED void **state)
{
    struct error err;
    Guest__Variable path = GUEST__VARIABLE__INIT, other = GUEST__VARIABLE__INIT;
    path.name = "PATH";
    path.value = "/opt";
    other.name = other.value = "A";
    Guest__Defaults defaults = GUEST__DEFAULTS__INIT;
    defaults.user = "someone";
    defaults.workdir = "relative";
    defaults.env = (Guest__Variable *[]){&path, &other};
    defaults.n_env = 2;
    assert_int_equal(defaults_set(&defaults, &err), ERR_INVALID);
    defaults.workdir = "/work";
    assert_int_equal(defaults_set(&defaults, &err), 0);
    assert_string_equal(defaults_user(""), "someone");

    AUTO(launch_free) struct launch launch = {0};
    assert_int_equal(prepare("sh", (char *[]){"A", "2", NULL}, &launch), 0);
    assert_string_equal(launch.account.name, "root");
    assert_string_equal(launch.cwd, "/work");
    assert_joined(launch.programs, "/opt/sh ");
    assert_joined(launch.env + 6, "A=2 ");
    defaults_forget();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_later_variable_wins),
        cmocka_unit_test(the_commands_own_path_is_searched),
        cmocka_unit_test(a_name_with_a_slash_is_not_searched_for),
        cmocka_unit_test(the_template_sets_what_the_command_does_not),
        cmocka_unit_test(malformed_commands_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
