/* The bodies that speak of templates and warm pools. As in native/body.h, results point into the
 * body. All are strict. */
#pragma once

#include "core/pool.h"

/* *description gets NULL if there is none. */
int body_description(const json_t *body, const char **description, struct error *err);
/* *defaults is as from body_template_defaults(), and the caller's. */
int body_new_template(json_t *body, const char **name, json_t **defaults, struct error *err);
/* {source} */
int body_tag_source(json_t *body, const char **source, struct error *err);
/* {tag} */
int body_tag(json_t *body, const char **tag, struct error *err);

int body_pool(json_t *body, struct pool_spec *ret, struct error *err);
int body_pool_policy(json_t *body, struct pool_spec *ret, struct error *err);
