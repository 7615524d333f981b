/* The options and verbs for builds. */
#pragma once

#include "verbs/verb_fn.h"

#define BUILDS_OPTIONS(X)                                                                      \
    X(BUILD_TAG, "tag", 't', "NAME[:TAG]", "the template to make; repeatable for more tags")   \
    X(BUILD_FILE, "file", 'f', "FILE", "the Dockerfile (default: DIRECTORY/Dockerfile), or -") \
    X(BUILD_RECIPE, "recipe", 0, "FILE", "a recipe, as JSON, in place of a Dockerfile")        \
    X(BUILD_ARG, "build-arg", 0, "KEY[=VALUE]", "set an ARG; repeatable")                      \
    X(BUILD_TARGET, "target", 0, "STAGE", "end at this stage")                                 \
    X(BUILD_NO_CACHE, "no-cache", 0, NULL, "run every step again")                             \
    X(BUILD_START, "start", 0, "COMMAND", "have this running in every new sandbox")            \
    X(BUILD_READY, "ready", 0, "COMMAND", "repeated until it succeeds, before the snapshot")   \
    X(BUILD_READY_TIMEOUT, "ready-timeout", 0, "SECONDS", "how long that may take")            \
    X(BUILD_CPUS, "default-cpus", 0, "N", "the vCPUs of the template's sandboxes")             \
    X(BUILD_MEMORY, "default-memory", 0, "SIZE", "their memory")                               \
    X(BUILD_DESCRIPTION, "description", 0, "TEXT", "what the template is for")                 \
    X(BUILD_LOGIN, "login", 0, "USER[@REGISTRY]", "pull as USER, with a password from stdin")  \
    X(BUILD_DETACH, "detach", 'd', NULL, "print the build's id and leave it running")          \
    X(BUILD_QUIET, "quiet", 'q', NULL, "show the log only of a step that fails")

/* Those that verbs/build_job.h reads. */
#define BUILD_JOB_OPTIONS                                                                \
    (TAKES(BUILD_CPUS) | TAKES(BUILD_MEMORY) | TAKES(BUILD_START) | TAKES(BUILD_READY) | \
     TAKES(BUILD_READY_TIMEOUT) | TAKES(BUILD_DESCRIPTION) | TAKES(BUILD_NO_CACHE) |     \
     TAKES(BUILD_LOGIN) | TAKES(SHARED) | TAKES(BUILD_DETACH) | TAKES(BUILD_QUIET) | TAKES(JSON))

/* build.c */
verb_fn verb_template_build;

/* builds.c */
verb_fn verb_template_builds, verb_template_logs, verb_template_cancel, verb_template_prune;
