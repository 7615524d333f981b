#include "options.h"

#include "base/text.h"
#include "flags.h"
#include "say.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

static const struct flag flags[] = {
    {OPTION_DIR, "dir", 0, "DIR",
     "The stack's directory. Default: SPACE_DIR, or /var/lib/spaceport"},
    {OPTION_JSON, "json", 0, NULL, "Print JSON"},
    {OPTION_DETACH, "detach", 'd', NULL,
     "Return once the stack is ready, and leave it running (-d)"},
    {OPTION_PORT, "port", 0, "N", "The management API's port. Default: the last one, or 8080"},
    {OPTION_DATA_PORT, "data-port", 0, "N",
     "The data plane's port. Default: the last one, or 8090"},
    {OPTION_TLS_PORT, "tls-port", 0, "N",
     "The API's port for TLS. Default: the last one, 8443 or a free one"},
    {OPTION_POOL_SIZE, "pool-size", 0, "SIZE",
     "Room for disks and snapshots, such as 50G. Default: 80% of the free space"},
    {OPTION_MOVED, "objects-moved", 0, NULL,
     "Accept another object store than the one that has the snapshots"},
    {OPTION_REPLACE, "replace", 0, NULL,
     "If it is up, start its services anew while the sandboxes run on"},
    {OPTION_FORCE, "force", 0, NULL, "Go on if sandboxes cannot be suspended, and end those"},
    {OPTION_DISCARD, "discard", 0, NULL, "End the running sandboxes without saving them"},
    {OPTION_TIMEOUT, "timeout", 0, "SECONDS",
     "How long suspends, or uploads, may make no progress. Default: 300"},
    {OPTION_UPGRADE, "upgrade", 0, NULL,
     "Also say what this release would do to the running stack"},
    {OPTION_CLUSTER, "cluster", 0, NULL,
     "In place of a stack, use SPACE_DATABASE_URL and the store's settings"},
    {OPTION_PASSPHRASE, "passphrase-file", 0, "FILE", "The keys are sealed with its first line"},
    {OPTION_CHECK, "check", 0, NULL, "Only check that the backup is whole"},
    {OPTION_REUSE, "reuse-objects", 0, NULL,
     "Accept an object store that has snapshots, since their owner is gone"},
};

static int parse_port(const char *name, const char *text, uint16_t *ret, struct error *err)
{
    uint64_t port;
    if (!text_to_u64(text, UINT16_MAX, &port) || port == 0)
        return error_set(err, ERR_INVALID, "--%s must be from 1 to 65535, not '%s'", name, text);
    *ret = (uint16_t)port;
    return 0;
}

static int parse_timeout(const char *text, uint32_t *ret, struct error *err)
{
    uint64_t seconds;
    if (!text_to_u64(text, TIMEOUT_MAX_S, &seconds) || seconds == 0)
        return error_set(err, ERR_INVALID, "--timeout must be from 1 to %d seconds, not '%s'",
                         TIMEOUT_MAX_S, text);
    *ret = (uint32_t)seconds;
    return 0;
}

/* A whole number, then M, G or T, then nothing, B or iB. All are powers of 1024. */
static int parse_pool_size(const char *text, uint64_t *ret, struct error *err)
{
    static const char letters[] = "MGT";
    size_t digits = strspn(text, TEXT_DIGITS);
    const char *unit = text + digits;
    const char *letter = *unit ? strchr(letters, toupper((unsigned char)*unit)) : NULL;
    if (!digits || !letter ||
        (unit[1] && strcasecmp(unit + 1, "B") != 0 && strcasecmp(unit + 1, "iB") != 0))
        return error_set(err, ERR_INVALID,
                         "--pool-size takes a whole number and M, G or T, such as 50G, not '%s'",
                         text);
    AUTO_FREE char *number = xstrndup(text, digits);
    unsigned shift = 20 + 10 * (unsigned)(letter - letters);
    uint64_t count;
    if (!text_to_u64(number, POOL_MAX_BYTES >> shift, &count) || count << shift < POOL_MIN_BYTES)
        return error_set(err, ERR_INVALID, "--pool-size must be from 1G to 1024T, not '%s'", text);
    *ret = count << shift;
    return 0;
}

static int set_option(const struct flag *flag, const char *value, struct options *options,
                      struct error *err)
{
    if (flag->value && !*value)
        return error_set(err, ERR_INVALID, "--%s needs a value", flag->name);
    switch (flag->id) {
    case OPTION_HELP:
        options->help = true;
        return 0;
    case OPTION_DIR:
        options->dir = value;
        return 0;
    case OPTION_JSON:
        options->json = true;
        return 0;
    case OPTION_DETACH:
        options->detach = true;
        return 0;
    case OPTION_MOVED:
        options->objects_moved = true;
        return 0;
    case OPTION_REPLACE:
        options->replace = true;
        return 0;
    case OPTION_UPGRADE:
        options->upgrade = true;
        return 0;
    case OPTION_CLUSTER:
        options->cluster = true;
        return 0;
    case OPTION_PASSPHRASE:
        options->passphrase_file = value;
        return 0;
    case OPTION_CHECK:
        options->check = true;
        return 0;
    case OPTION_REUSE:
        options->reuse_objects = true;
        return 0;
    case OPTION_FORCE:
        options->force = true;
        return 0;
    case OPTION_DISCARD:
        options->discard = true;
        return 0;
    case OPTION_TIMEOUT:
        return parse_timeout(value, &options->timeout_s, err);
    case OPTION_PORT:
        return parse_port(flag->name, value, &options->port, err);
    case OPTION_DATA_PORT:
        return parse_port(flag->name, value, &options->data_port, err);
    case OPTION_TLS_PORT:
        return parse_port(flag->name, value, &options->tls_port, err);
    default:
        return parse_pool_size(value, &options->pool_bytes, err);
    }
}

static int set_operand(const char *word, unsigned allowed, struct options *options,
                       struct error *err)
{
    if (!(allowed & OPTION_BACKUP) || options->backup || !*word)
        return error_set(err, ERR_INVALID, "unexpected argument '%s'", word);
    options->backup = word;
    return 0;
}

int options_parse(int argc, char **argv, unsigned allowed, struct options *ret, struct error *err)
{
    struct flag taken[ARRAY_LEN(flags) + 1] = {{OPTION_HELP, "help", .letter = 'h'}};
    struct flags_reader reader = {taken, 1, .argc = argc, .argv = argv};
    for (size_t i = 0; i < ARRAY_LEN(flags); i++)
        if (flags[i].id & allowed)
            taken[reader.count++] = flags[i];

    struct options options = {0};
    const struct flag *flag;
    const char *value;
    for (int more; !options.help && (more = flags_next(&reader, &flag, &value, err)) != 0;)
        if (more < 0 || (flag ? set_option(flag, value, &options, err)
                              : set_operand(value, allowed, &options, err)) < 0)
            return ERR_INVALID;
    for (int i = reader.next; i < argc && !options.help; i++)
        if (set_operand(argv[i], allowed, &options, err) < 0)
            return ERR_INVALID;
    if ((allowed & OPTION_BACKUP) && !options.backup && !options.help)
        return error_set(err, ERR_INVALID, "the backup's directory is missing");
    *ret = options;
    return 0;
}

static void print_help(const struct verb *verb, const char *name)
{
    printf("Usage: spaceport %s [OPTION...]%s\n\n%s\n\nOptions:\n", name,
           verb->options & OPTION_BACKUP ? " BACKUP" : "", verb->description);
    for (size_t i = 0; i < ARRAY_LEN(flags); i++) {
        AUTO_FREE char *usage = xasprintf("--%s %s", flags[i].name, flags[i].value ?: "");
        if (flags[i].id & verb->options)
            printf("  %-24s%s\n", usage, flags[i].help);
    }
}

int verb_main(const struct verb *verb, int argc, char **argv)
{
    struct error err;
    struct options options;
    if (options_parse(argc, argv, verb->options, &options, &err) < 0) {
        say("spaceport %s: %s", argv[0], err.message);
        say("See `spaceport %s --help`.", argv[0]);
        return 2;
    }
    int code = 0;
    if (options.help)
        print_help(verb, argv[0]);
    else
        code = verb->run(&options, &err);
    if (fflush(stdout) != 0 && code >= 0)
        code = error_errno(&err, errno, "write to standard output");
    if (code < 0)
        say("spaceport %s: %s", argv[0], err.message);
    return code < 0 ? 1 : code;
}
