#include "native/body.h"
#include "native/fault.h"
#include "native/template_body.h"
#include "native/tenancy_body.h"
#include "native/volume_body.h"
#include "settings/tests/defaults.h"

#include <assert.h>

/* Whatever is wrong with a body is the client's doing, and can be shown to it. */
static void check(int result, const struct error *err)
{
    if (result == 0)
        return;
    struct fault fault = fault_from(err, PLANE_MANAGEMENT);
    AUTO_JSON json_t *message = json_text(fault.message), *details = fault_details(err, "");
    assert(fault.status == 400 || fault.status == 422);
    assert(json_string_length(message) > 0 && json_is_array(details));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    use_default_settings();
    struct error err;
    AUTO_JSON json_t *body = NULL;
    if (json_parse((const char *)data, size, &body, &err) < 0)
        return 0;
    const char *email, *password;
    int signal;
    AUTO(sandbox_spec_free) struct sandbox_spec spec = {0};
    check(body_sandbox(body, &spec, &err), &err);
    action_parser *const parsers[] = {body_update,   body_suspend,     body_checkpoint,
                                      body_snapshot, body_rollback,    body_fork,
                                      body_schedule, body_egress_deny, body_template_defaults};
    for (size_t i = 0; i < ARRAY_LEN(parsers); i++) {
        AUTO_JSON json_t *args = NULL;
        int result = parsers[i](body, &args, &err);
        check(result, &err);
        assert((result == 0) == (args != NULL));
    }
    check(body_timeout(body, &(int64_t){0}, &err), &err);
    check(body_rotate(body, &(bool){0}, &err), &err);
    check(body_egress_check(body, &(struct attempt){0}, &err), &err);
    check(body_command(body, &(struct command_spec){0}, &err), &err);
    check(body_api_key(body, &(struct api_key_spec){0}, &err), &err);
    check(body_login(body, &email, &password, &err), &err);
    check(body_password_change(body, &email, &password, &err), &err);
    check(body_tenant_name(body, &email, &err), &err);
    check(body_user(body, size % 2, &(struct user_spec){0}, &err), &err);
    check(body_quota(body, size % 2, &err), &err);
    AUTO_JSON json_t *defaults = NULL;
    check(body_new_template(body, &email, &defaults, &err), &err);
    check(body_description(body, &email, &err), &err);
    check(body_tag_source(body, &email, &err), &err);
    check(body_tag(body, &email, &err), &err);
    check(body_pool(body, &(struct pool_spec){0}, &err), &err);
    check(body_pool_policy(body, &(struct pool_spec){0}, &err), &err);
    check(body_volume(body, &(struct volume_spec){0}, &err), &err);
    check(body_volume_snapshot(body, &email, &err), &err);
    check(body_signal(body, &signal, &err), &err);
    return 0;
}
