/* The bodies of the routes for ports and preview links. The rules of native/body.h hold here. */
#pragma once

#include "core/exposure.h"
#include "core/preview.h"
#include "core/session.h"

/* Leaves ret->port alone. */
int body_exposure(json_t *body, struct exposure_spec *ret, struct error *err);
/* Gives the session's target, {port, protocol, host_header?}, which the caller owns. */
int body_port_session(json_t *body, enum session_kind kind, json_t **ret, struct error *err);
int body_preview(json_t *body, struct preview_spec *ret, struct error *err);
