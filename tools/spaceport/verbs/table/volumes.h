/* The options and verbs for volumes. */
#pragma once

#include "verbs/verb_fn.h"

#define VOLUMES_OPTIONS(X)                                                                  \
    X(VOLUME, "volume", 'v', "VOLUME:PATH[:ro]", "mount a volume; repeatable")              \
    X(VOLUME_SIZE, "size", 's', "SIZE", "the size, such as 500M or 100G (default: 10G)")    \
    X(VOLUME_SNAPSHOT, "from-snapshot", 0, "SNAPSHOT", "begin with a snapshot of a volume") \
    X(LAST_DURABLE, "last-durable", 0, NULL, "copy its newest state that is in the object store")

/* volumes.c */
verb_fn verb_volume_create, verb_volume_clone, verb_volume_ls, verb_volume_inspect, verb_volume_rm,
    verb_volume_snapshot, verb_volume_snapshots, verb_volume_rm_snapshot;
/* copy.c */
verb_fn verb_volume_cp;
