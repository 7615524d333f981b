/* A plan: what a build does, whether it was written as a Dockerfile or as a recipe. The api makes
 * it, PostgreSQL keeps it and the scheduler follows it, so it is a stored format. Nothing here
 * yields.
 *
 *   {"version": 1, "escape": "\\" | "`", "warnings": [text],
 *    "stages": [{"text", "line"?, "origin", "steps": [{"op", "text", "line"?, ...}]}],
 *    "order": [index]}    the stages that are needed, each after those it uses; the last is the
 * result
 *
 * With "default_user", steps follow the user instead of Docker's rules. A stage starts as its
 * template's user, or else as that one, and without an image's user and directory. Until a workdir,
 * steps are in the user's home, and copies belong to the user.
 *
 * A stage or a step may have a "mark", by which a client knows it. A step with "force" is not taken
 * from the cache.
 *
 * An origin has one of:
 *
 *   "stage": index         "template": reference       "image": reference
 *   "scratch": true        "name": reference, of a template if there is one and else of an image
 *   "blob": sha256         an archive, with "reference"? to choose among its images
 *
 * Variables depend on the origin's settings, so a step has *words* (plan/word.h), which are
 * expanded only as it runs (plan/stage.h). By "op", a step has:
 *
 *   env, arg, label    "pairs": [[word, word]]
 *   workdir, user, stop_signal    "word"
 *   expose, volume     "words"
 *   shell              "argv"
 *   cmd, entrypoint    "argv" or "command"
 *   healthcheck        nothing but its text
 *   start              "start"? and "ready"?, each an argv; it replaces both
 *   run                "argv", "command" for the shell, or "script" with a #! line; "user"?;
 *                      "mounts"?: [{"path", "uid"?, "gid"?, "mode"?}], all words, for directories
 *                        whose contents are dropped afterwards
 *   copy               "dest": word, "owner"?: word, "mode"?: word, "extract"?: true, and any of
 *                        "sources": [word], in the stage "from", or else in the tar "blob"
 *                        "file": name, for a "blob" that is one file
 *                        "inline": [{"name", and "base64", or "text" and "expands"}]
 *                      "cache_key"? stands for the blob in the step cache. With "picked"?, the tar
 *                      holds just what a client found for the sources: a symlink among them is
 *                      copied as one, and several files make "dest" a directory. */
#pragma once

#include "base/error.h"
#include "json/json.h"

#define PLAN_VERSION 1
#define PLAN_STAGES_MAX 64
#define PLAN_STEPS_MAX 512
#define DOCKERFILE_MAX_BYTES MIB(1)

/* `arguments` is an object of strings, and `target` names a stage; both may be NULL. Steps that
 * copy from the context still lack their "blob". Fails with ERR_INVALID or ERR_UNSUPPORTED, and a
 * message that starts with the line's number if there is one. The caller owns *ret. */
int plan_from_dockerfile(const char *text, json_t *arguments, const char *target, json_t **ret,
                         struct error *err);

/* Takes the `origin` and `steps` of a recipe; the latter may be NULL. Fails likewise, naming the
 * field. */
int plan_from_recipe(json_t *origin, json_t *steps, json_t **ret, struct error *err);

/* Takes a build as E2B's clients send it: `fromImage` or `fromTemplate`, as the core names them,
 * and `steps`, which may be NULL. Its marks are "base" and each step's number, from 1. Steps that
 * copy have their "cache_key", and still lack their "blob". Fails likewise. */
int plan_from_e2b(const char *image, const char *template, const json_t *steps, json_t **ret,
                  struct error *err);
/* An argv that runs the text as those builds run a command: in a login shell, bash if there is one.
 */
json_t *plan_login_argv(const char *command);

/* The steps of all needed stages, in order, as a new array of the plan's own objects. Each stage
 * is there too, ahead of its steps, since its origin counts as one. */
json_t *plan_steps(const json_t *plan);

/* Whether a step copies from the build's context. */
bool plan_step_reads_context(const json_t *step);

/* For those that make plans: one with no stage yet. */
json_t *plan_new(char escape);
/* Takes `origin`, and returns the stage, which the plan owns. `line` may be 0. */
json_t *plan_add_stage(json_t *plan, json_t *origin, const char *text, int line);
/* Takes `step`, and gives it its "op", "text" and "line". */
void plan_add_step(json_t *stage, const char *op, json_t *step, const char *text, int line);
/* Sets "order". */
void plan_aim_at(json_t *plan, size_t stage);
