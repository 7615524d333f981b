/* The verbs that spaceport-cluster (tools/cluster) carries out. Each has a command line of its own.
 */
#pragma once

typedef int cluster_verb_fn(int argc, char **argv);

cluster_verb_fn verb_cluster_init, verb_cluster_issue, verb_cluster_rotate_ca, verb_node_token,
    verb_node_join, verb_node_revoke_token, verb_health;
