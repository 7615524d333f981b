/* Dockerfiles and recipes, followed to their actions and settings. */
#include "base/text.h"
#include "plan/plan.h"
#include "plan/stage.h"
#include "plan/word.h"
#include "json/tests/quoted.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static struct error err;

/* Objects may have more members than are wanted. */
static bool holds(const json_t *found, json_t *wanted)
{
    if (!found || json_is_null(wanted))
        return !found && json_is_null(wanted);
    bool fits = json_typeof(found) == json_typeof(wanted) &&
                json_array_size(found) == json_array_size(wanted);
    for (size_t i = 0; i < json_array_size(wanted); i++)
        fits &= holds(json_array_get(found, i), json_array_get(wanted, i));
    for (void *at = json_object_iter(wanted); at; at = json_object_iter_next(wanted, at))
        fits &= holds(json_object_get(found, json_object_iter_key(at)), json_object_iter_value(at));
    return json_is_object(wanted) || json_is_array(wanted) ? fits : json_equal(found, wanted);
}

static void assert_holds(const json_t *found, const char *wanted_text)
{
    AUTO_JSON json_t *wanted = quoted_json(wanted_text);
    AUTO_FREE char *shown = json_format(found);
    if (!holds(found, wanted))
        fail_msg("%s\nlacks\n%s", shown, wanted_text);
}

/* The last stage's config, with its "actions". */
static json_t *follow(const json_t *plan)
{
    const json_t *order = json_object_get(plan, "order");
    size_t last = (size_t)json_integer_value(json_array_get(order, json_array_size(order) - 1));
    const json_t *steps =
        json_object_get(json_array_get(json_object_get(plan, "stages"), last), "steps");
    AUTO_JSON json_t *origin = quoted_json("{'env': {'BASE': 'b'}, 'cmd': ['sh']}"),
                     *actions = json_array();
    AUTO(stage_free) struct stage stage = stage_begin(plan, origin, NULL);
    for (size_t i = 0; i < json_array_size(steps); i++) {
        json_t *action = NULL;
        if (stage_apply(&stage, json_array_get(steps, i), &action, &err) < 0)
            return NULL;
        json_array_append_new(actions, action);
    }
    json_array_append_new(actions, stage_finish(&stage));
    json_object_set(stage.config, "actions", actions);
    return take(&stage.config);
}

static json_t *plan_of(const char *text, const char *target)
{
    AUTO_JSON json_t *arguments = quoted_json("{'GIVEN': 'g $x'}");
    json_t *plan = NULL;
    if (plan_from_dockerfile(text, arguments, target, &plan, &err) < 0)
        fail_msg("%s: %s", text, err.message);
    return plan;
}

static const char *const everyday[][2] = {
    {"ENV A=1 B=\"two words\" C=a\\ b D='$A' E=$A",
     "{'env': {'A': '1', 'B': 'two words', 'C': 'a b', 'D': '$A', 'E': ''}}"},
    {"env OLD  the rest of $BASE", "{'env': {'OLD': 'the rest of b'}}"},
    {"ENV A=1 \\\n# a comment\n\n    B=2 \\  \n C=3", "{'env': {'A': '1', 'B': '2', 'C': '3'}}"},
    {"ENV E=\nENV A=${X:-d} B=${BASE:+y} C=${E-d} D=${E:-${BASE}} F=${X+y}",
     "{'env': {'A': 'd', 'B': 'y', 'C': '', 'D': 'b', 'F': ''}}"},
    {"ENV PATH=/x:$PATH",
     "{'env': {'PATH': '/x:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'}}"},
    {"ARG GIVEN=no OWN=$BASE UNSET BASE=lost TARGETARCH\nRUN x",
     "{'env': {'OWN': null}, 'actions': [{'run': {'env': {'GIVEN': 'g $x', 'OWN': 'b', 'UNSET': "
     "null, 'BASE': 'b', 'TARGETARCH': 'amd64'}}}]}"},
    {"RUN echo $A # kept", "{'actions': [{'run': {'argv': ['/bin/sh', '-c', 'echo $A # kept'], "
                           "'user': 'root', 'cwd': '/'}}]}"},
    {"RUN [\"a\", \"b c\"]\nRUN [ -d / ]", "{'actions': [{'run': {'argv': ['a', 'b c']}}, {'run': "
                                           "{'argv': ['/bin/sh', '-c', '[ -d / ]']}}]}"},
    {"SHELL [\"bash\", \"-ec\"]\nRUN x\nCMD y",
     "{'cmd': ['bash', '-ec', 'y'], 'actions': [{'run': {'argv': ['bash', '-ec', 'x']}}]}"},
    {"WORKDIR /a\nUSER u:g\nWORKDIR b/../c/",
     "{'workdir': '/a/c', 'user': 'u:g', 'actions': [{'directories': [{'path': '/a', 'user': "
     "null}, {'path': '/a/c', 'user': 'u:g'}]}]}"},
    {"RUN <<EOF\na\n# b\n\nc \\\nEOF",
     "{'actions': [{'run': {'argv': ['/bin/sh', '-c', 'a\\n# b\\n\\nc \\\\\\n']}}]}"},
    {"RUN <<-EOF\n\t#!/bin/x\n\ty\n\tEOF",
     "{'actions': [{'run': {'script': '#!/bin/x\\ny\\n', 'argv': null}}]}"},
    {"RUN cat <<A >a; cat << B\n1\nA\n2\nB\nRUN echo $((1 << x)) \"<<C\"",
     "{'actions': [{'run': {'argv': ['/bin/sh', '-c', 'cat <<A >a; cat << "
     "B\\n1\\nA\\n2\\nB\\n']}}, {}]}"},
    {"COPY <<A <<\"B\" /d/\n\"$BASE\" \\$\nA\n$BASE\nB",
     "{'actions': [{'copy': {'sources': [], 'inline': [{'name': 'A', 'base64': 'ImIiICQK'}, "
     "{'name': 'B', 'base64': 'JEJBU0UK'}]}}]}"},
    {"WORKDIR /w\nCOPY --link --chown=$BASE:1 --chmod=750 a* $BASE .\nADD [\"a b\", \"c\"]",
     "{'actions': [{'copy': {'sources': ['a*', 'b'], 'dest': '/w', 'into': true, 'owner': 'b:1', "
     "'mode': 488, 'extract': null}},"
     " {'directories': [], 'copy': {'sources': ['a b'], 'dest': '/w/c', 'into': false, 'extract': "
     "true}}]}"},
    {"RUN --mount=type=cache,id=a,target=$BASE,uid=7 --mount=type=tmpfs,dst=/t x",
     "{'actions': [{'run': {'mounts': [{'path': '/b', 'uid': 7}, {'path': '/t', 'mode': "
     "1023}]}}]}"},
    {"ENTRYPOINT [\"e\"]", "{'entrypoint': ['e'], 'cmd': null}"},
    {"CMD [\"c\"]\nENTRYPOINT [\"e\"]", "{'cmd': ['c'], 'actions': []}"},
    {"LABEL \"a b\"=c\nMAINTAINER A $B\nEXPOSE 80 53/udp\nVOLUME [\"/v\"]\nSTOPSIGNAL "
     "9\nHEALTHCHECK NONE",
     "{'labels': {'a b': 'c', 'maintainer': 'A $B'}, 'exposed_ports': {'80/tcp': {}, '53/udp': "
     "{}}, 'volumes': {'/v': {}}, 'stop_signal': '9'}"},
};

static void instructions_mean_what_they_do_under_docker(UNUSED void **state)
{
    for (size_t i = 0; i < ARRAY_LEN(everyday); i++) {
        AUTO_FREE char *text = xasprintf("FROM x\n%s", everyday[i][0]);
        AUTO_JSON json_t *plan = plan_of(text, NULL), *outcome = follow(plan);
        assert_non_null(outcome);
        assert_holds(outcome, everyday[i][1]);
    }
}

static void a_file_saved_on_windows_gives_the_same_plan(UNUSED void **state)
{
    for (size_t i = 0; i < ARRAY_LEN(everyday); i++) {
        AUTO_FREE char *text = xasprintf("# escape=\\\nFROM x\n%s\n", everyday[i][0]);
        AUTO_BUF struct buf saved = {0};
        buf_puts(&saved, "\xef\xbb\xbf");
        for (const char *at = text; *at; at++)
            buf_printf(&saved, "%s%c", *at == '\n' ? "\r" : "", *at);
        AUTO_JSON json_t *plain = plan_of(text, NULL), *windows = plan_of(saved.data, NULL);
        assert_true(json_equal(plain, windows));
    }
    AUTO_JSON json_t *plan =
        plan_of("# syntax=x\r\n#ESCAPE = `\r\nFROM x\r\nENV A=c:\\d `\r\n B=`$", NULL);
    AUTO_JSON json_t *outcome = follow(plan);
    assert_holds(outcome, "{'env': {'A': 'c:\\\\d', 'B': '$'}}");
}

static void only_the_stages_that_the_target_needs_are_run(UNUSED void **state)
{
    const char *text =
        "ARG V=1 GIVEN\nFROM --platform=$BUILDPLATFORM i:$V AS One\nFROM unused\n"
        "FROM scratch as three\nFROM one\nARG V\nCOPY --from=2 a b\nCOPY --from=j/k a b";
    AUTO_JSON json_t *all = plan_of(text, NULL), *part = plan_of(text, "THREE");
    assert_holds(
        all, "{'order': [0, 2, 4, 3], 'warnings': [], 'stages': [{'origin': {'name': 'i:1'}}, {},"
             " {'origin': {'scratch': true}}, {'origin': {'stage': 0}, 'steps': [{'pairs': [['V', "
             "'1']]},"
             " {'from': 2, 'line': 7}, {'from': 4}]}, {'origin': {'name': 'j/k'}}]}");
    assert_holds(part, "{'order': [2]}");
    AUTO_JSON json_t *bare = plan_of("FROM x", NULL);
    assert_holds(bare, "{'warnings': ['no ARG declares the build argument GIVEN']}");
}

static void a_mistake_is_refused_with_its_line(UNUSED void **state)
{
    const char *const cases[][2] = {
        {"", "there is no FROM"},
        {"RUN x", "line 1: only ARG"},
        {"FROM x\n\n# c\nRUN a \\\n b\nONBUILD RUN x",
         "line 6: the instruction ONBUILD is not supported"},
        {"FROM x\nRUN <<E\na\nE\nCOPPY a b", "line 5: the instruction COPPY"},
        {"FROM x\nRUN --mount=type=secret,id=a x", "line 2: RUN --mount is supported only"},
        {"FROM x\nRUN --mount=target=/a x", "line 2: RUN --mount is supported only"},
        {"FROM x\nRUN --mount=type=cache,from=a,target=/a x", "line 2: RUN --mount with `from`"},
        {"FROM x\nRUN --mount=type=cache x", "line 2: RUN --mount needs a target"},
        {"FROM x\nRUN --network=host x", "line 2: RUN --network"},
        {"FROM x\nADD https://example.test/a /a", "line 2: ADD of a URL"},
        {"FROM x\nCOPY --parents a b", "line 2: COPY --parents"},
        {"FROM x\nCOPY --chmod=u+x a b", "line 2: --chmod takes an octal"},
        {"FROM x\nCOPY a", "line 2: COPY takes"},
        {"FROM x\nCOPY --from=0 a b", "line 2: a stage cannot copy from itself"},
        {"FROM x\nCOPY --from=1 a b", "line 2: there is no earlier stage 1"},
        {"FROM x\nRUN <<E\na", "line 2: the here-document is never closed"},
        {"FROM x\nENV A", "line 2: ENV takes"},
        {"FROM x\nENV A=1 B", "line 2: ENV takes"},
        {"FROM x\nENV A=\"b", "line 2: a \" lacks"},
        {"FROM x\nENV A=${B#c}", "line 2: of substitutions"},
        {"FROM x\nSHELL bash", "line 2: SHELL takes"},
        {"FROM x\nRUN []", "line 2: RUN takes"},
        {"FROM $UNSET", "line 1: `` is not the name of an image"},
        {"FROM --platform=linux/arm64 x", "line 1: the only platform"},
        {"FROM x AS a\nFROM y AS A", "line 2: there is a stage `a` already"},
        {"# escape=x\nFROM x", "line 1: the escape character"},
        {"FROM x\rRUN a\r", "its lines end in a bare CR"},
        {"# a\r\rFROM x\n", "its lines end in a bare CR"},
        {"FROM \xff", "it is not UTF-8"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        json_t *plan = NULL;
        assert_true(plan_from_dockerfile(cases[i][0], NULL, NULL, &plan, &err) < 0);
        if (!text_after(err.message, cases[i][1]))
            fail_msg("%s: %s", cases[i][0], err.message);
    }
}

static void variables_cannot_grow_without_bound(UNUSED void **state)
{
    AUTO_BUF struct buf text = {0};
    buf_puts(&text, "FROM x\nENV A=0123456789\n");
    for (int i = 0; i < 40; i++)
        buf_puts(&text, "ENV A=$A$A$A$A\n");
    AUTO_JSON json_t *plan = plan_of(text.data, NULL);
    assert_null(follow(plan));
    assert_int_equal(err.code, ERR_TOO_LARGE);

    AUTO_JSON json_t *required = plan_of("FROM x\nENV A=\"${B:?give B}\"", NULL);
    assert_null(follow(required));
    assert_string_equal(err.message, "B: give B");
}

static void a_literal_word_means_its_text(UNUSED void **state)
{
    static const char alphabet[] = "a$'\"\\` \t{}:-\n";
    unsigned seed = 1;
    for (int round = 0; round < 5000; round++) {
        char text[12] = "", escape = round % 2 ? '\\' : '`';
        for (int i = rand_r(&seed) % 11; i-- > 0;)
            text[i] = alphabet[(size_t)rand_r(&seed) % (sizeof(alphabet) - 1)];
        AUTO_JSON json_t *word = word_literal(text, escape);
        AUTO_BUF struct buf meaning = {0};
        struct word_context context = {.escape = escape};
        assert_int_equal(word_expand(&context, json_string_value(word), &meaning, &err), 0);
        assert_string_equal(buf_text(&meaning), text);
        assert_int_equal(word_length(json_string_value(word), escape), json_string_length(word));
    }
}

static int plan_recipe(const char *origin_text, const char *steps_text, json_t **ret)
{
    AUTO_JSON json_t *origin = quoted_json(origin_text), *steps = quoted_json(steps_text);
    return plan_from_recipe(origin, steps, ret, &err);
}

static void a_recipe_becomes_the_same_kind_of_plan(UNUSED void **state)
{
    AUTO_JSON json_t *plan = NULL;
    assert_int_equal(
        plan_recipe(
            "{'from_template': {'base': 'seed'}}",
            "[{'env': {'vars': {'A': '$BASE x'}}}, {'run': {'command': 'a', 'user': null}},"
            " {'user': {'name': 'u'}}, {'run': {'command': ['b']}},"
            " {'package_install': {'manager': 'npm_global', 'packages': ['p@1'], 'extra_args': "
            "['-f']}},"
            " {'copy': {'inline_bytes_base64': 'AAE=', 'dest': '/d/', 'source_path': 's/f'}},"
            " {'set_runtime': {'schema_version': 1, 'apps': [{'command': ['srv', '1']}]}}]",
            &plan),
        0);
    assert_holds(plan, "{'version': 1, 'stages': [{'origin': {'template': 'seed'}}]}");
    AUTO_JSON json_t *outcome = follow(plan);
    assert_holds(
        outcome,
        "{'env': {'A': '$BASE x'}, 'user': 'u', 'ready': null,"
        " 'start': ['/bin/sh', '-c', '(cd . && exec env -- srv 1) & wait'], 'actions': ["
        " {'run': {'argv': ['/bin/sh', '-c', 'a'], 'user': 'root'}}, {'run': {'argv': ['b'], "
        "'user': 'u'}},"
        " {'run': {'argv': ['/bin/sh', '-c', 'npm install --global -f p@1'], 'user': 'root'}},"
        " {'copy': {'dest': '/d', 'into': true, 'inline': [{'name': 'f', 'base64': 'AAE='}]}}]}");
}

static void a_package_name_is_never_shell_syntax(UNUSED void **state)
{
    AUTO_JSON json_t *origin = quoted_json("{'from_scratch': {}}"), *plan = NULL;
    AUTO_JSON json_t *steps = json_pack("[{s:{s:s, s:[s]}}]", "package_install", "manager", "npm",
                                        "packages", "a>=1'; b");
    assert_int_equal(plan_from_recipe(origin, steps, &plan, &err), 0);
    AUTO_JSON json_t *outcome = follow(plan);
    AUTO_FREE char *text = json_format(outcome);
    assert_non_null(strstr(text, "\"npm install 'a>=1'\\\\''; b'\""));
}

static void a_recipe_mistake_names_its_field(UNUSED void **state)
{
    const char *const cases[][2] = {
        {"[{}]", "steps[0]: give just one of"},
        {"[{'run': {'command': 'a'}, 'env': {'vars': {}}}]", "steps[0]: give just one of"},
        {"[{'clear_runtime': {}}, {'run': {}}]", "steps[1]: run: `command` is required"},
        {"[{'run': {'command': 'a', 'usr': 'b'}}]", "steps[0]: run: unknown field `usr`"},
        {"[{'run': 1}]", "steps[0]: run: a value has the wrong type"},
        {"[{'env': {'vars': {'a=b': 'c'}}}]", "steps[0]: env: `vars` must"},
        {"[{'copy': {'dest': '/a'}}]", "steps[0]: copy: give"},
        {"[{'copy': {'dest': '/a', 'inline_bytes_base64': '!'}}]", "steps[0]: copy: `inline"},
        {"[{'package_install': {'manager': 'yum', 'packages': ['a']}}]",
         "steps[0]: package_install: `manager`"},
    };
    json_t *plan = NULL;
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_int_equal(plan_recipe("{'from_scratch': {}}", cases[i][0], &plan), ERR_INVALID);
        if (!text_after(err.message, cases[i][1]))
            fail_msg("%s: %s", cases[i][0], err.message);
    }
    assert_int_equal(plan_recipe("{'from_image': {}}", "[]", &plan), ERR_INVALID);
    assert_string_equal(err.message, "origin: `reference` is required");
}

static int plan_e2b(const char *steps_text, json_t **ret)
{
    AUTO_JSON json_t *steps = quoted_json(steps_text);
    return plan_from_e2b(NULL, "base", steps, ret, &err);
}

static void an_e2b_build_follows_its_user(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"[{'type': 'RUN', 'args': ['a']}]",
         "{'user': 'user', 'actions': [{'run': {'user': 'user', 'cwd': null}}]}"},
        {"[{'type': 'ENV', 'args': ['A', '$BASE:$HOME', 'B', '\\\\\\'', 'C', '${BASE#b} $']}]",
         "{'env': {'A': 'b:/home/user', 'B': '\\\\\\'', 'C': '${BASE#b} $', 'HOME': null}}"},
        {"[{'type': 'USER', 'args': ['root']}, {'type': 'WORKDIR', 'args': ['w']}]",
         "{'workdir': '/root/w'}"},
        {"[{'type': 'USER', 'args': ['new']}]",
         "{'user': 'new', 'actions': [{'run': {'user': 'root'}}]}"},
        {"[{'type': 'COPY', 'args': ['s/d*/**', 'd', '', ''], 'filesHash': 'h'}]",
         "{'actions': [{'copy': {'sources': ['s/'], 'dest': '/home/user/d', 'owner': 'user'}}]}"},
        {"[{'type': 'COPY', 'args': ['$a*', '/d', 'o', '0640'], 'filesHash': 'h'}]",
         "{'actions': [{'copy': {'sources': ['$a*'], 'owner': 'o', 'mode': 416}}]}"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *plan = NULL;
        assert_int_equal(plan_e2b(cases[i][0], &plan), 0);
        AUTO_JSON json_t *result = follow(plan);
        assert_holds(result, cases[i][1]);
    }
}

static void an_e2b_mistake_names_its_step(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"[3]", "steps[0]: `type`"},
        {"[{'type': 'RUN', 'args': ['a']}, {'type': 'RUN'}]", "steps[1]: RUN takes"},
        {"[{'type': 'RUN', 'args': ['a', 0]}]", "steps[0]: RUN takes"},
        {"[{'type': 'ENV', 'args': ['A']}]", "steps[0]: ENV takes"},
        {"[{'type': 'COPY', 'args': ['a', 'b']}]", "steps[0]: COPY needs"},
        {"[{'type': 'COPY', 'args': ['a', 'b', '', '9']}]", "steps[0]: the mode"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        json_t *plan = NULL;
        assert_int_equal(plan_e2b(cases[i][0], &plan), ERR_INVALID);
        if (!text_after(err.message, cases[i][1]))
            fail_msg("%s: %s", cases[i][0], err.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(instructions_mean_what_they_do_under_docker),
        cmocka_unit_test(a_file_saved_on_windows_gives_the_same_plan),
        cmocka_unit_test(only_the_stages_that_the_target_needs_are_run),
        cmocka_unit_test(a_mistake_is_refused_with_its_line),
        cmocka_unit_test(variables_cannot_grow_without_bound),
        cmocka_unit_test(a_literal_word_means_its_text),
        cmocka_unit_test(a_recipe_becomes_the_same_kind_of_plan),
        cmocka_unit_test(a_package_name_is_never_shell_syntax),
        cmocka_unit_test(a_recipe_mistake_names_its_field),
        cmocka_unit_test(an_e2b_build_follows_its_user),
        cmocka_unit_test(an_e2b_mistake_names_its_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
