/* Releases of templates. To publish one:
 *
 *   1. Have a disk-only capture whose row is 'ready', and hold it.
 *   2. Call release_prepare().
 *   3. In your own transaction: SELECT * FROM publish_release(org, name, capture, config, tags).
 *
 * Migration 0014 describes that function, and a config. Both steps can be repeated. */
#pragma once

#include "base/error.h"
#include "nodes.h"
#include "json/json.h"

/* Takes the digest of the capture's disk unless its row has it, and has a node make the base
 * snapshot of the release's default size. A start or ready command that fails gives
 * ERR_PRECONDITION, reason "template_not_ready", with the end of its output. A config that cannot
 * work gives ERR_INVALID. Yields, for minutes if it must; it can be canceled. */
int release_prepare(const char *capture_id, const json_t *config, struct error *err);

/* Fills in the error for a create whose template gave no digest. Does not yield. */
int release_missing(const char *reference, bool name_has_releases, struct error *err);
/* Whether it names one of the stock templates, installed or not. */
bool release_is_stock(const char *reference);

/* Records a node's images as templates, and its base snapshots. Yields. */
int releases_sync(struct link *link, const char *node_id, struct error *err);
/* Starts the chore that lets go of what deleted releases held. */
void releases_start(void);
