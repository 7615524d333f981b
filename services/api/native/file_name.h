/* A file's name may be any bytes, and JSON and queries hold only UTF-8. So each field that names a
 * file has a twin, "<field>_base64". Nothing here yields. */
#pragma once

#include "core/transfer.h"
#include "http/url.h"
#include "json/json.h"

/* Sets the field, with U+FFFD for what is not UTF-8; in that case its twin too. */
void file_name_set(json_t *object, const char *field, const char *name);

/* These take exactly one of the field and its twin, or fail with ERR_INVALID. The caller frees
 * *ret, which has 1 to FILE_PATH_MAX bytes. A query's twin may also be in the URL alphabet. */
int file_name_from_body(const json_t *body, const char *field, char **ret, struct error *err);
int file_name_from_query(const struct url *url, const char *field, char **ret, struct error *err);
