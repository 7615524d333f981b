/* spaceport-step carries out one action of a build, as root in the guest. The scheduler sends the
 * program along with the action, so the two are always of one release, and no image needs a shell
 * or tar. It is where a build's archives are parsed; the host only passes their bytes on.
 *
 * An action is JSON: "directories"?: [{"path", "user"?}], which are made first, and perhaps one of
 *
 *   "run"   {"argv" or "script", "env": {}, "user", "cwd"?, "mounts": [{"path", "uid"?, "gid"?,
 *            "mode"?}]}
 *   "copy"  {"dest", "into", "sources": [pattern], "inline": [{"name", "base64"}], "owner"?,
 *            "mode"?, "extract"?, "file"?, "picked"?, "packed"}
 *   "pack"  {"sources": [pattern]}
 *
 * A copy's input is the one "file" of that name; or else a tar, in which it looks for the sources.
 * With "packed" that tar is from a pack, which has found them already. For "picked", see
 * plan/plan.h. A run with no "cwd" starts in the user's home.
 *
 * `root` stands for / in every path and symlink, and is "" or has no slash at its end. */
#pragma once

#include "base/error.h"
#include "guest/step.h"
#include "json/json.h"

/* On the disk, until the action has succeeded. */
#define STEP_SCRATCH "/.spaceport-step"

int action_make_directories(const char *root, const json_t *directories, struct error *err);
/* Returns the command's exit code, or 128 and its signal. */
int action_run(const json_t *run, struct error *err);
int action_copy(const char *root, const json_t *copy, int input_fd, struct error *err);
int action_pack(const char *root, const json_t *pack, int output_fd, struct error *err);

/* A member if it is a string, else NULL. */
static inline const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}
