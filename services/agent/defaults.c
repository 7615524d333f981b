#include "defaults.h"

#include "account.h"
#include "launch.h"

#include "base/message.h"
#include "base/text.h"

#define USUAL_USER "user"

static Guest__Defaults *defaults;
static const char *default_user = USUAL_USER;

/* Decided once, so that a later failure to read /etc/passwd cannot make a command root's. */
static const char *choose_user(void)
{
    struct error ignored;
    struct account account;
    if (*defaults->user)
        return defaults->user;
    if (account_find(USUAL_USER, &account, &ignored) < 0)
        return "root";
    account_free(&account);
    return USUAL_USER;
}

int defaults_set(const Guest__Defaults *wanted, struct error *err)
{
    if (defaults)
        return 0;
    if (*wanted->workdir && *wanted->workdir != '/')
        return error_set(err, ERR_INVALID, "the template's working directory is not absolute");
    if (launch_check_variables(wanted->env, wanted->n_env, err) < 0)
        return error_wrap(err, "the template's environment");
    defaults = message_copy(wanted);
    default_user = choose_user();
    return 0;
}

void defaults_forget(void)
{
    message_free(take(&defaults));
    default_user = USUAL_USER;
}

const Guest__Defaults *defaults_get(void)
{
    static const Guest__Defaults none = GUEST__DEFAULTS__INIT;
    return defaults ?: &none;
}

const char *defaults_user(const char *asked)
{
    return *asked ? asked : default_user;
}

const char *defaults_variable(const char *name)
{
    const Guest__Defaults *all = defaults_get();
    for (size_t i = all->n_env; i-- > 0;)
        if (text_equal(all->env[i]->name, name))
            return all->env[i]->value;
    return NULL;
}
