/* RUN and WORKDIR. */
#include "step/action.h"
#include "step/tree.h"

#include "base/fs.h"

#include <errno.h>
#include <grp.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define SCRIPT STEP_DIR "/script"

static int make_directory(const char *root, const char *path, const char *user, struct error *err)
{
    AUTO(account_free) struct account account = {0};
    AUTO_FREE char *real = NULL;
    if (tree_resolve(root, path, &real, err) < 0 ||
        (user && access(real, F_OK) < 0 && tree_find_account(root, user, &account, err) < 0) ||
        tree_make_directory(real, (struct owner){account.uid, account.groups[0]}, err) < 0)
        return error_wrap(err, "WORKDIR %s", path);
    return 0;
}

int action_make_directories(const char *root, const json_t *directories, struct error *err)
{
    for (size_t i = 0; i < json_array_size(directories); i++) {
        const json_t *directory = json_array_get(directories, i);
        if (make_directory(root, text_of(directory, "path"), text_of(directory, "user"), err) < 0)
            return err->code;
    }
    return 0;
}

/* Of what the agent gives a command, only the variables that lead to the gateway's CA stay. */
static void set_environment(json_t *variables, const struct account *account)
{
    static const char *const unwanted[] = {"USER", "LOGNAME", "SHELL", "LANG"};
    for (size_t i = 0; i < ARRAY_LEN(unwanted); i++)
        unsetenv(unwanted[i]);
    setenv("HOME", account->home, true);
    const char *name;
    json_t *value;
    json_object_foreach(variables, name, value) {
        setenv(name, json_string_value(value), true);
    }
}

/* Returns only a failure. */
static int become_command(const json_t *run, struct error *err)
{
    const char *script = text_of(run, "script"), *cwd = text_of(run, "cwd"),
               *user = text_of(run, "user");
    AUTO(account_free) struct account account = {0};
    if (tree_find_account("", user, &account, err) < 0 ||
        (cwd && make_directory("", cwd, user, err) < 0) ||
        (script && fs_replace(AT_FDCWD, SCRIPT, script, strlen(script), 0755, FS_CACHED, err) < 0))
        return err->code;
    cwd = cwd ?: access(account.home, F_OK) == 0 ? account.home : "/";
    if (chdir(cwd) < 0)
        return error_errno(err, errno, "enter %s", cwd);
    /* Else only root could open /dev/stdout and /dev/stderr. */
    if (fchown(STDOUT_FILENO, account.uid, (gid_t)-1) < 0 ||
        fchown(STDERR_FILENO, account.uid, (gid_t)-1) < 0)
        return error_errno(err, errno, "give the output to %s", user);
    if (setgroups(account.group_count, account.groups) < 0 || setgid(account.groups[0]) < 0 ||
        setuid(account.uid) < 0)
        return error_errno(err, errno, "become %s", user);
    set_environment(json_object_get(run, "env"), &account);

    const json_t *words = json_object_get(run, "argv");
    AUTO_FREE const char **argv = xcalloc(json_array_size(words) + 2, sizeof(*argv));
    argv[0] = SCRIPT;
    for (size_t i = 0; i < json_array_size(words); i++)
        argv[i] = json_string_value(json_array_get(words, i));
    execvp(argv[0], (char **)argv);
    return error_errno(err, errno, "cannot run %s", script ? "the script's interpreter" : argv[0]);
}

static int run_child(const json_t *run, struct error *err)
{
    int status;
    pid_t pid = fork();
    if (pid == 0) {
        become_command(run, err);
        fprintf(stderr, "%s\n", err->message);
        _exit(1);
    }
    if (pid < 0 || waitpid(pid, &status, 0) < 0)
        return error_errno(err, errno, "start the command");
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* Of a real path: the length of its longest start that exists. */
static size_t existing_length(const char *path)
{
    AUTO_FREE char *part = xstrdup(path);
    while (*part && access(part, F_OK) < 0)
        *strrchr(part, '/') = '\0';
    return strlen(part);
}

static int number_of(const json_t *object, const char *key, int fallback)
{
    const json_t *value = json_object_get(object, key);
    return value ? (int)json_integer_value(value) : fallback;
}

/* Runs the command within the mounts from `index` on. They are on the disk, since a package cache
 * can outgrow the memory, and leave no trace there. */
static int run_mounted(const json_t *run, size_t index, struct error *err)
{
    const json_t *wanted = json_array_get(json_object_get(run, "mounts"), index);
    if (!wanted)
        return run_child(run, err);
    AUTO_FREE char *scratch = xasprintf(STEP_SCRATCH "-%zu", index), *target = NULL;
    if (tree_resolve("", text_of(wanted, "path"), &target, err) < 0)
        return err->code;
    size_t kept_length = existing_length(target);
    if (tree_make_directory(target, (struct owner){0}, err) < 0)
        return err->code;
    if (mkdir(scratch, 0700) < 0 ||
        chown(scratch, number_of(wanted, "uid", 0), number_of(wanted, "gid", 0)) < 0 ||
        chmod(scratch, number_of(wanted, "mode", 0755)) < 0 ||
        mount(scratch, target, NULL, MS_BIND, NULL) < 0)
        return error_errno(err, errno, "mount %s", target);

    int result = run_mounted(run, index + 1, err);
    if (result != 0)
        return result;
    umount2(target, MNT_DETACH);
    while (strlen(target) > kept_length && rmdir(target) == 0)
        *strrchr(target, '/') = '\0';
    return fs_remove_tree(AT_FDCWD, scratch, err);
}

int action_run(const json_t *run, struct error *err)
{
    return run_mounted(run, 0, err);
}
