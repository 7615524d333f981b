#include "native/body.h"
#include "native/fault.h"
#include "settings/settings.h"
#include "json/tests/quoted.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define ACCEPTED NULL
#define SHAPE REASON_WRONG_SHAPE
#define SEED "{'template':'seed',"
#define UUID "00000000-0000-7000-8000-000000000000"
#define LS "{'command':['ls'],"

static int load_settings(UNUSED void **state)
{
    struct error err;
    return settings_load(0, &err);
}

static int sandbox(json_t *body, struct error *err)
{
    AUTO(sandbox_spec_free) struct sandbox_spec spec = {0};
    return body_sandbox(body, &spec, err);
}

static int command(json_t *body, struct error *err)
{
    return body_command(body, &(struct command_spec){0}, err);
}

static int api_key(json_t *body, struct error *err)
{
    return body_api_key(body, &(struct api_key_spec){0}, err);
}

static void check(int (*parse)(json_t *, struct error *), const char *reason, const char *text)
{
    AUTO_JSON json_t *body = quoted_json(text);
    struct error err;
    int r = parse(body, &err);
    if (reason ? r == 0 || strcmp(err.reason, reason) != 0 : r < 0)
        fail_msg("%.200s: %s", text, r < 0 ? err.message : "accepted");
}

static void a_create_follows_the_contract(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {ACCEPTED, SEED "'name':null,'runtime':'fc','unknown':[1],'resources':{'vcpu':null}}"},
        {ACCEPTED, SEED "'metadata':{'a':-1,'b':false,'c':''},'env':{'a.b':'c'}}"},
        {ACCEPTED, SEED "'resources':{'vcpu':32,'memory_mib':128,'disk_mib':131072}}"},
        {ACCEPTED, SEED "'auto_lifecycle':{},'volume_mounts':[]}"},
        {ACCEPTED, SEED "'network_policy':{'egress':{'default_action':'deny','allow':[]}}}"},
        {ACCEPTED, "{'template':'a.B_-1:_x.y-z'}"},
        {ACCEPTED, "{'template':'a@sha256:0123456789ab'}"},
        {SHAPE, "[]"},
        {SHAPE, "{}"},
        {SHAPE, "{'template':1}"},
        {SHAPE, SEED "'env':{'A':1}}"},
        {SHAPE, SEED "'metadata':{'a':1.5}}"},
        {SHAPE, SEED "'metadata':{'a':null}}"},
        {SHAPE, SEED "'resources':{'vcpu':'1'}}"},
        {"field=template", "{'template':''}"},
        {"field=template", "{'template':'..'}"},
        {"field=template", "{'template':'a/b'}"},
        {"field=template", "{'template':'a:'}"},
        {"field=template", "{'template':'a:.x'}"},
        {"field=template", "{'template':'a@sha256:0123456789a'}"},
        {"field=template", "{'template':'a@sha256:0123456789AB'}"},
        {"field=env", SEED "'env':{'A=B':''}}"},
        {"field=env", SEED "'env':{'':''}}"},
        {"field=resources.vcpu", SEED "'resources':{'vcpu':0}}"},
        {"field=resources.vcpu", SEED "'resources':{'vcpu':4294967297}}"},
        {"field=resources.memory_mib", SEED "'resources':{'memory_mib':127}}"},
        {"field=resources.memory_mib", SEED "'resources':{'memory_mib':8193}}"},
        {"field=resources.disk_mib", SEED "'resources':{'disk_mib':131073}}"},
        {"field=runtime", SEED "'runtime':'gvisor'}"},
        {"field=network_policy",
         SEED "'network_policy':{'egress':{'default_action':'deny','alow':[1]}}}"},
        {"field=network_policy",
         SEED "'network_policy':{'egress':{'default_action':'deny','allow':[{}]}}}"},
        {ACCEPTED, SEED "'idle_timeout':'1.5m','idle_action':'delete'}"},
        {ACCEPTED, "{'snapshot_id':'snap_" UUID "'}"},
        {"field=snapshot_id", SEED "'snapshot_id':'snap_" UUID "'}"},
        {"field=snapshot_id", "{'snapshot_id':'" UUID "'}"},
        {"field=idle_timeout", SEED "'idle_timeout':'1.5s'}"},
        {"field=idle_timeout", SEED "'idle_timeout':'0.9999s'}"},
        {"field=idle_timeout", SEED "'idle_timeout':'5m','auto_lifecycle':{}}"},
        {"field=idle_action", SEED "'idle_timeout':'5m','idle_action':'pause'}"},
        {"field=idle_action", SEED "'idle_action':'delete'}"},
        {"field=volume_mounts", SEED "'volume_mounts':[{}]}"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        check(sandbox, cases[i][0], cases[i][1]);
}

static void check_map(const char *name, int entries, int key_bytes, int value_bytes, bool fits)
{
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, SEED "'%s':{", name);
    for (int i = 0; i < entries; i++)
        buf_printf(&text, "%s'%0*d':'%0*d'", i ? "," : "", key_bytes, i, value_bytes, 0);
    buf_puts(&text, "}}");
    AUTO_FREE char *reason = xasprintf("field=%s", name);
    check(sandbox, fits ? ACCEPTED : reason, text.data);
}

static void limits_are_exact(UNUSED void **state)
{
    for (int over = 0; over <= 1; over++) {
        check_map("env", 256 + over, 3, 1, !over);
        check_map("env", 1, 128 + over, 1, !over);
        check_map("env", 1, 1, 8192 + over, !over);
        check_map("env", 8, 1 + over, 8191, !over);
        check_map("metadata", 64 + over, 3, 1, !over);
        check_map("metadata", 1, 128 + over, 1, !over);
        check_map("metadata", 1, 1, 1024 + over, !over);
        check_map("metadata", 16, 2 + over, 1022, !over);

        AUTO_FREE char *name = xasprintf(SEED "'name':'%0*d'}", 256 + over, 0);
        AUTO_FREE char *argv = xasprintf("{'command':['a','%0*d']}", 262144 - 3 + over, 0);
        AUTO_FREE char *cwd = xasprintf(LS "'cwd':'%0*d'}", 4096 + over, 0);
        check(sandbox, over ? "field=name" : ACCEPTED, name);
        check(command, over ? "field=command" : ACCEPTED, argv);
        check(command, over ? "field=cwd" : ACCEPTED, cwd);
    }
}

static void a_command_follows_the_contract(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {ACCEPTED,
         LS "'cwd':'rel/\xc2\xa9','user':'root','timeout':'1.5m','stdin':true,'pty':null}"},
        {ACCEPTED, "{'command':['a',''],'env':{'_a1':''},'stdin':false}"},
        {SHAPE, "{'command':'ls'}"},
        {SHAPE, "{'command':['ls',1]}"},
        {SHAPE, LS "'timeout':5}"},
        {SHAPE, LS "'stdin':'yes'}"},
        {"field=command", "{'command':[]}"},
        {"field=command", "{'command':['']}"},
        {"field=env", LS "'env':{'1A':''}}"},
        {"field=env", LS "'env':{'a.b':''}}"},
        {"field=cwd", LS "'cwd':''}"},
        {"field=cwd", LS "'cwd':'/a\\nb'}"},
        {"field=cwd", LS "'cwd':'/\\u0085'}"},
        {"field=cwd", LS "'cwd':'C:/a'}"},
        {"field=cwd", LS "'cwd':'//a'}"},
        {"field=cwd", LS "'cwd':'\\\\\\\\a'}"},
        {"field=user", LS "'user':''}"},
        {"field=timeout", LS "'timeout':'5ms'}"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        check(command, cases[i][0], cases[i][1]);
}

static void an_api_keys_body_is_strict(UNUSED void **state)
{
    check(api_key, ACCEPTED, "{'name':'ci','allowed_surfaces':['ecw','native']}");
    check(api_key, SHAPE, "{'name':'ci','allowed_surfaces':['native'],'scopes':[]}");
    check(api_key, "field=name", "{'name':'','allowed_surfaces':['native']}");
    check(api_key, "field=allowed_surfaces", "{'name':'ci','allowed_surfaces':[]}");
    check(api_key, "field=allowed_surfaces", "{'name':'ci','allowed_surfaces':['native',1]}");
    check(api_key, "field=user_id", "{'name':'ci','allowed_surfaces':['native'],'user_id':'me'}");
}

static void an_actions_body_gives_its_arguments_or_names_the_field(UNUSED void **state)
{
    static const struct {
        action_parser *parse;
        const char *body, *outcome;
    } cases[] = {
        {body_suspend, "{'durable':false,'other':1}", "{}"},
        {body_suspend, "{'durable':true}", "{'durable':true}"},
        {body_suspend, "{'durable':'yes'}", SHAPE},
        {body_fork, "{}", "{'count':1}"},
        {body_fork, "{'count':100}", "{'count':100}"},
        {body_fork, "{'count':101}", "field=count"},
        {body_fork, "{'count':0}", "field=count"},
        {body_checkpoint, "{'name':'v1.2_a-b'}", "{'label':'v1.2_a-b'}"},
        {body_checkpoint, "{'name':'@last'}", "field=name"},
        {body_snapshot, "{'label':'" UUID "'}", "field=label"},
        {body_snapshot, "{'label':'snap_1'}", "field=label"},
        {body_snapshot, "{'label':''}", "field=label"},
        {body_rollback, "{'snapshot_name':'snap_" UUID "'}",
         "{'snapshot':'" UUID "','auto_restart':false}"},
        {body_rollback, "{'snapshot_name':'@last-durable','auto_restart':true}",
         "{'snapshot':'@last-durable','auto_restart':true}"},
        {body_rollback, "{'snapshot_name':'@first'}", "field=snapshot_name"},
        {body_rollback, "{}", SHAPE},
        {body_schedule, "{}", "{'interval_s':3600,'keep':24,'keep_daily':7}"},
        {body_schedule, "{'interval':'0.5d','keep_daily':0}",
         "{'interval_s':43200,'keep':24,'keep_daily':0}"},
        {body_schedule, "{'keep':0}", "field=keep"},
        {body_schedule, "{'interval':'49711d'}", "field=interval"},
        {body_update, "{'metadata':{},'resources':{'vcpu':2}}",
         "{'metadata':{},'resources':{'vcpus':2}}"},
        {body_update, "{'name':''}", "{'name':''}"},
        {body_update, "{'name':1}", SHAPE},
        {body_update, "{'resources':{'disk_mib':1}}", "field=resources.disk_mib"},
        {body_update, "{'network_policy':{'mode':'inherit_template_default'}}",
         "{'network_policy':null}"},
        {body_update, "{'auto_lifecycle':{'mode':'set','policy':{}}}",
         "{'lifecycle':{'wake_on':[],'stages':[]}}"},
        {body_update, "{'auto_lifecycle':{'mode':'set'}}", "field=auto_lifecycle"},
        {body_update, "{'network_policy':{'egress':{'default_action':'deny'}}}", SHAPE},
        {body_template_defaults, "{'network_policy':null}", "{'network_policy':null}"},
        {body_template_defaults, "{'network':{}}", SHAPE},
        {body_egress_deny, "{'rules':[{'domain':'A.Example.test.'}]}",
         "[{'domain':'a.example.test'}]"},
        {body_egress_deny, "{'rules':[{'cidr':'x'}]}", "field=rules"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *body = quoted_json(cases[i].body), *args = NULL;
        struct error err;
        bool accepted = cases[i].parse(body, &args, &err) == 0;
        AUTO_JSON json_t *expected =
            strchr(cases[i].outcome, '=') ? NULL : quoted_json(cases[i].outcome);
        if (accepted ? !json_equal(args, expected) : strcmp(err.reason, cases[i].outcome) != 0)
            fail_msg("%s: %s", cases[i].body, accepted ? json_format(args) : err.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_create_follows_the_contract),
        cmocka_unit_test(limits_are_exact),
        cmocka_unit_test(a_command_follows_the_contract),
        cmocka_unit_test(an_actions_body_gives_its_arguments_or_names_the_field),
        cmocka_unit_test(an_api_keys_body_is_strict),
    };
    return cmocka_run_group_tests(tests, load_settings, NULL);
}
