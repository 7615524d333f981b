#include "native/body.h"
#include "native/fault.h"
#include "settings/settings.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define ACCEPTED NULL
#define SHAPE REASON_WRONG_SHAPE
#define SEED "{'template':'seed',"
#define LS "{'command':['ls'],"

static int load_settings(UNUSED void **state)
{
    struct error err;
    return settings_load(0, &err);
}

static int sandbox(json_t *body, struct error *err)
{
    return body_sandbox(body, &(struct sandbox_spec){0}, err);
}

static int command(json_t *body, struct error *err)
{
    return body_command(body, &(struct command_spec){0}, err);
}

static int api_key(json_t *body, struct error *err)
{
    return body_api_key(body, &(struct api_key_spec){0}, err);
}

/* Takes JSON with single quotes. */
static void check(int (*parse)(json_t *, struct error *), const char *reason, const char *text)
{
    AUTO_FREE char *copy = xstrdup(text);
    for (char *c = copy; (c = strchr(c, '\''));)
        *c = '"';
    AUTO_JSON json_t *body = NULL;
    struct error err;
    assert_int_equal(json_parse(copy, strlen(copy), &body, &err), 0);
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
        {SHAPE, SEED "'network_policy':{'egress':{'default_action':'deny','alow':[1]}}}"},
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
        {"field=network_policy", SEED "'network_policy':{'egress':{'default_action':'allow'}}}"},
        {"field=network_policy",
         SEED "'network_policy':{'egress':{'default_action':'deny','allow':[{}]}}}"},
        {"field=auto_lifecycle", SEED "'auto_lifecycle':{'stages':[]}}"},
        {"field=idle_timeout", SEED "'idle_timeout':'5m'}"},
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
        {"field=pty", LS "'pty':{'cols':80,'rows':24}}"},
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_create_follows_the_contract),
        cmocka_unit_test(limits_are_exact),
        cmocka_unit_test(a_command_follows_the_contract),
        cmocka_unit_test(an_api_keys_body_is_strict),
    };
    return cmocka_run_group_tests(tests, load_settings, NULL);
}
