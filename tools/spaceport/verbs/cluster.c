#include "verbs/cluster.h"

#include "base/fs.h"
#include "verbs/print.h"
#include "verbs/verbs.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static int hand_over(const char *verb, int argc, char **argv)
{
    AUTO_FREE char *program = fs_beside_program("spaceport-cluster");
    AUTO_FREE char **words = xcalloc(argc + 2, sizeof(*words));
    memcpy(words + 1, argv, argc * sizeof(*words));
    words[0] = program;
    words[1] = (char *)verb;
    execv(program, words);
    print_notice("run %s: %s", program, strerror(errno));
    return EXIT_OURS;
}

#define HANDED_OVER(function, verb)         \
    int function(int argc, char **argv)     \
    {                                       \
        return hand_over(verb, argc, argv); \
    }

HANDED_OVER(verb_cluster_init, "cluster init")
HANDED_OVER(verb_cluster_issue, "cluster issue")
HANDED_OVER(verb_cluster_rotate_ca, "cluster rotate-ca")
HANDED_OVER(verb_node_token, "node token")
HANDED_OVER(verb_node_join, "node join")
HANDED_OVER(verb_node_revoke_token, "node revoke-token")
HANDED_OVER(verb_health, "health")
