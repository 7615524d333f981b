/* spaceport-cluster: `spaceport` runs it with a verb's whole name as the first argument. It is a
 * program of its own so that the other verbs need not load gRPC. */
#include "base/address.h"
#include "base/log.h"
#include "base/text.h"
#include "command.h"
#include "loop/loop.h"
#include "rpc/peer.h"
#include "settings/settings.h"
#include "verbs/print.h"
#include "verbs/units.h"

#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define EXIT_USAGE 125
#define TTL_MAX_MS (3650LL * 24 * 3600 * 1000)

static const struct flag {
    char key;
    const char *name, *value, *help;
} flags[] = {
    {'c', "ca", "DIR", "the CA's directory (default: SPACE_CLUSTER_CA_DIR)"},
    {'o', "out", "DIR", "where each service gets a directory (default: SPACE_TLS_DIR)"},
    {'n', "node", "NAME", "the node that it is for"},
    {'N', "name", "NAME", "this node's name (default: the token's, or else the host's)"},
    {'b', "broker", "HOST:PORT", "where the broker listens (default: SPACE_BROKER_ADDRESS)"},
    {'T', "token-file", "FILE", "the token, or - for standard input (default: SPACE_JOIN_TOKEN)"},
    {'t', "ttl", "TIME", "how long it lasts, such as 30m or 90d"},
    {'r', "reusable", NULL, "let any number of nodes join with it"},
    {'s', "service", "NAME", "`liveness` asks only whether the process answers"},
    {'w', "wait", "TIME", "keep trying for 30s, 5m, ..."},
    {'f', "force", NULL, "replace certificates that are still good"},
    {'h', "help", NULL, "print this help"},
};

static const struct command {
    const char *name;
    command_fn *run;
    const char *keys, *operand, *summary, *notes;
} commands[] = {
    {"cluster init", command_init, "cotfh", "",
     "Make a cluster's CA, and the control plane's certificates",
     "It keeps a CA that is there, and certificates that have over half of their life left.\n"
     "They last 365d, and a service that can write to its directory renews its own.\n"},
    {"cluster issue", command_issue, "contfh", " [ROLE]", "Make certificates from the CA's files",
     "With --node, for its three services. ROLE is one service, or `operator` for tools that only\n"
     "read. They last 365d.\n"},
    {"cluster rotate-ca", command_rotate_ca, "ch", " add|use|drop",
     "Replace the cluster's CA, in three steps",
     "`add` has a new CA trusted, `use` has it sign, and `drop` ends the trust in the old one.\n"
     "Between them, wait until every service has caught up: twice SPACE_TLS_CHECK_S.\n"},
    {"node token", command_token, "cntrh", "", "Print a token with which a node can join",
     "It is good once, for 1h. With --node it is good only for that name, even if that is "
     "taken.\n"},
    {"node join", command_join, "bTNowfh", "", "Get this machine a node's certificates",
     "The keys are made here and stay here. With valid certificates in place it does nothing.\n"},
    {"node revoke-token", command_revoke_token, "bTwh", "", "Let no more nodes join with a token",
     NULL},
    {"health", command_health, "swh", " [ADDRESS]", "Ask a service whether it is serving",
     "ADDRESS is its SPACE_HEALTH_ADDRESS, which is the default, or its unix socket. The exit "
     "code\n"
     "is 0 or 1.\n"},
};

static void print_help(const struct command *command)
{
    printf("Usage: spaceport %s [OPTION...]%s\n\n%s.\n\n", command->name, command->operand,
           command->summary);
    for (size_t i = 0; i < ARRAY_LEN(flags); i++) {
        if (!strchr(command->keys, flags[i].key))
            continue;
        AUTO_FREE char *usage = xasprintf("--%s %s", flags[i].name, flags[i].value ?: "");
        printf("  %s %-20s  %s\n", flags[i].key == 'h' ? "-h," : "   ", usage, flags[i].help);
    }
    if (command->notes)
        printf("\n%s", command->notes);
}

static int parse_time(const char *text, int64_t *ret_ms, struct error *err)
{
    char seconds[DURATION_SIZE];
    if (units_parse_duration(text, seconds, err) < 0)
        return error_failure(err->code);
    *ret_ms = (int64_t)(strtod(seconds, NULL) * 1000 + 0.5);
    return *ret_ms > TTL_MAX_MS ? error_set(err, ERR_INVALID, "%s is over 3650d", text) : 0;
}

static int take_option(int key, struct request *request, struct error *err)
{
    const char **texts[] = {&request->ca,     &request->out,    &request->node,
                            &request->name,   &request->broker, &request->token_file,
                            &request->service};
    static const char text_keys[] = "conNbTs";
    const char *place = strchr(text_keys, key);
    if (place)
        *texts[place - text_keys] = optarg;
    request->reusable |= key == 'r';
    request->force |= key == 'f';
    if (key == 't' || key == 'w')
        return parse_time(optarg, key == 't' ? &request->ttl_ms : &request->wait_ms, err);
    return key == 'n' ? peer_check_node_name(optarg, err) : 0;
}

static int check_request(const struct command *command, const struct request *request,
                         struct error *err)
{
    struct address address;
    if (strchr(command->keys, 'c') && !*request->ca)
        return error_set(err, ERR_INVALID, "give --ca, or set SPACE_CLUSTER_CA_DIR");
    if (strchr(command->keys, 'o') && !*request->out)
        return error_set(err, ERR_INVALID, "give --out, or set SPACE_TLS_DIR");
    if (strchr(command->keys, 'b') && address_parse(request->broker, &address, err) < 0)
        return error_wrap(err, "--broker %s", request->broker);
    return 0;
}

/* Returns 1 for --help. */
static int parse(const struct command *command, int argc, char **argv, struct request *request,
                 struct error *err)
{
    struct option options[ARRAY_LEN(flags) + 1] = {0};
    for (size_t i = 0, count = 0; i < ARRAY_LEN(flags); i++)
        if (strchr(command->keys, flags[i].key))
            options[count++] =
                (struct option){flags[i].name, flags[i].value != NULL, NULL, flags[i].key};
    for (int key; (key = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (key == 'h')
            return 1;
        if (key == '?' || key == ':')
            return error_set(err, ERR_INVALID, "%.40s %s", argv[optind - 1],
                             key == '?' ? "is not one of its options" : "needs a value");
        if (take_option(key, request, err) < 0)
            return error_failure(err->code);
    }
    /* It is not repeated, since it may be a token. */
    if (argc - optind > (*command->operand ? 1 : 0))
        return error_set(err, ERR_INVALID, "too many operands");
    request->operand = optind < argc ? argv[optind] : "";
    return check_request(command, request, err);
}

struct job {
    const struct command *command;
    struct request request;
    struct error err;
};

static int run(void *arg)
{
    struct job *job = arg;
    return job->command->run(&job->request, &job->err);
}

int main(int argc, char **argv)
{
    struct job job = {0};
    for (size_t i = 0; i < ARRAY_LEN(commands) && argc > 1; i++)
        if (text_equal(argv[1], commands[i].name))
            job.command = &commands[i];
    if (!job.command) {
        print_notice("`spaceport` runs this program for some of its verbs; see `spaceport help`");
        return EXIT_USAGE;
    }

    int result = settings_load(FOR_CLI, &job.err);
    job.request = (struct request){.ca = settings.cluster_ca_dir,
                                   .out = settings.tls_dir,
                                   .broker = settings.broker_address,
                                   .node = "",
                                   .name = "",
                                   .token_file = "",
                                   .service = ""};
    if (result == 0)
        result = parse(job.command, argc - 1, argv + 1, &job.request, &job.err);
    if (result < 0) {
        print_notice("%s; see `spaceport help %s`", job.err.message, job.command->name);
        return EXIT_USAGE;
    }

    if (result > 0) {
        print_help(job.command);
    } else {
        umask(022);
        signal(SIGPIPE, SIG_IGN);
        log_init("spaceport", "warn", false);
        result = loop_run(run, &job);
    }
    if (result >= 0 && fflush(stdout) != 0)
        result = error_set(&job.err, ERR_INTERNAL, "cannot write the output");
    if (result < 0)
        print_notice("%s", job.err.message);
    return result < 0;
}
