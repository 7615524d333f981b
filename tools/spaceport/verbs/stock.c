/* `spaceport template install`: runs deploy/templates/assemble, and imports what that makes. */
#include "base/fs.h"
#include "base/text.h"
#include "verbs/blob.h"
#include "verbs/build_job.h"
#include "verbs/import.h"
#include "json/json.h"

#include <errno.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#define RECIPES "../deploy/templates"
#define REQUEST_FILE "build.json"

static int refuse_name(const char *recipes, struct error *err)
{
    AUTO(fs_names_free) struct fs_names list = {0};
    if (fs_list(AT_FDCWD, recipes, &list, err) < 0)
        return error_wrap(err, "find the stock templates");
    AUTO_BUF struct buf names = {0};
    for (size_t i = 0; i < list.count; i++) {
        AUTO_FREE char *path = xasprintf("%s/%s/" REQUEST_FILE, recipes, list.names[i]);
        if (access(path, F_OK) == 0)
            buf_printf(&names, "%s%s", names.length ? ", " : "", list.names[i]);
    }
    return error_set(err, ERR_INVALID, "the stock templates are %s", buf_text(&names));
}

static int read_request(const char *recipes, const char *name, json_t **ret, struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/%s/" REQUEST_FILE, recipes, name);
    if (!text_is_made_of(name, TEXT_LOWER TEXT_DIGITS "-", 64) || access(path, F_OK) < 0)
        return refuse_name(recipes, err);
    AUTO_BUF struct buf text = {0};
    if (fs_read(AT_FDCWD, path, MIB(1), &text, err) < 0 ||
        json_parse(buf_text(&text), text.length, ret, err) < 0)
        return error_wrap(err, "%s", path);
    return 0;
}

/* It stays in our process group, so Ctrl-C reaches it, and it cleans up by itself. */
static int assemble(const char *recipes, const char *name, int output_fd, struct error *err)
{
    AUTO_FREE char *program = xasprintf("%s/assemble", recipes);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    /* libcurl's would be inherited, and mmdebstrap fails once its own are numbered above 9. */
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    pid_t pid;
    int errnum = posix_spawn(&pid, program, &actions, NULL, (char *[]){program, (char *)name, NULL},
                             environ);
    posix_spawn_file_actions_destroy(&actions);
    if (errnum != 0)
        return error_errno(err, errnum, "start %s", program);
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0 || status != 0)
        return error_set(err, ERR_PRECONDITION, "%s could not be assembled", name);
    return 0;
}

int verb_template_install(struct client *client, const struct args *args, struct error *err)
{
    AUTO_FREE char *recipes = fs_beside_program(RECIPES);
    AUTO_JSON json_t *body = NULL;
    AUTO_FREE char *name = NULL;
    if (read_request(recipes, args->operands.items[0], &body, err) < 0 ||
        build_job_prepare(args, args->operands.items, 1, body, &name, err) < 0)
        return error_failure(err->code);
    if (geteuid() != 0)
        return error_set(err, ERR_FORBIDDEN,
                         "assembling takes root: run `sudo spaceport template install %s`", name);

    /* A server that is away, or a token that may not build, shows now and not minutes later. */
    AUTO_CLOSE int fd = blob_scratch(err);
    char sha256[DIGEST_SIZE];
    if (fd < 0 || blob_upload(client, fd, false, sha256, err) < 0 ||
        assemble(recipes, name, fd, err) < 0)
        return error_failure(err->code);
    return import_archive(client, args, fd, name, body, err);
}
