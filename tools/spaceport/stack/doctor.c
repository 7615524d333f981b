#include "checks.h"
#include "options.h"
#include "stack.h"
#include "state.h"

#include <stdio.h>

static const char *const verdict_names[] = {"ok", "warn", "fail"};

static void print_json(const struct findings *findings, bool ok)
{
    json_t *checks = json_array();
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        json_array_append_new(checks, json_pack("{s:s, s:s, s:s, s:s?}", "name", finding->name,
                                                "status", verdict_names[finding->verdict], "detail",
                                                finding->detail, "remedy", finding->remedy));
    }
    AUTO_JSON json_t *report = json_pack("{s:b, s:o}", "ok", ok, "checks", checks);
    json_dumpf(report, stdout, JSON_INDENT(2));
    putchar('\n');
}

static void print_table(const struct findings *findings, const char *conclusion)
{
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        printf("%-6s%-14s%s\n", verdict_names[finding->verdict], finding->name, finding->detail);
        if (finding->remedy)
            printf("%20s-> %s\n", "", finding->remedy);
    }
    printf("\n%s\n", conclusion);
}

int findings_report(const struct findings *findings, bool json, const char *if_ok,
                    const char *if_not)
{
    bool ok = true;
    for (size_t i = 0; i < findings->count; i++)
        ok &= findings->items[i].verdict != VERDICT_FAIL;
    if (json)
        print_json(findings, ok);
    else
        print_table(findings, ok ? if_ok : if_not);
    return ok ? 0 : 1;
}

static int run(const struct options *options, struct error *err)
{
    if (options->cluster)
        return error_set(err, ERR_INVALID, "--cluster goes with --upgrade");
    AUTO(findings_free) struct findings findings = {0};
    struct stack stack;
    if (stack_locate(options->dir, &stack, err) < 0) {
        if (!stack.id[0])
            return error_failure(err->code);
        findings_add(&findings, "directory",
                     err->code == ERR_PROTOCOL ? VERDICT_FAIL : VERDICT_WARN,
                     "Use sudo, repair the file, or choose another directory with --dir.", "%s",
                     err->message);
    }
    checks_run(&stack, 0, &findings);
    return findings_report(&findings, options->json, "This host can run a stack.",
                           "This host cannot run a stack yet.");
}

int stack_doctor(int argc, char **argv)
{
    static const struct verb verb = {
        "Checks that this host can run a stack, and names the remedy for each thing it lacks.\n"
        "Exits with 1 if it cannot.",
        OPTION_DIR | OPTION_JSON | OPTION_UPGRADE | OPTION_CLUSTER, run};
    struct options options;
    struct error ignored;
    if (options_parse(argc, argv, verb.options, &options, &ignored) == 0 && options.upgrade)
        return stack_run_ops(argc, argv);
    return verb_main(&verb, argc, argv);
}
