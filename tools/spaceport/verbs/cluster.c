#include "verbs/cluster.h"

#include "stack/stack.h"
#include "verbs/verbs.h"

#define HANDED_OVER(function, verb)                             \
    int function(int argc, char **argv)                         \
    {                                                           \
        stack_hand_over("spaceport-cluster", verb, argc, argv); \
        return EXIT_OURS;                                       \
    }

HANDED_OVER(verb_cluster_init, "cluster init")
HANDED_OVER(verb_cluster_issue, "cluster issue")
HANDED_OVER(verb_cluster_rotate_ca, "cluster rotate-ca")
HANDED_OVER(verb_node_token, "node token")
HANDED_OVER(verb_node_join, "node join")
HANDED_OVER(verb_node_revoke_token, "node revoke-token")
HANDED_OVER(verb_health, "health")
