/* Descriptions of the API, made from the route table. */
#pragma once

#include "native/routes.h"

/* A new OpenAPI 3.1 document. Its components come from openapi.json and openapi/. */
json_t *openapi_document(enum tier tier);

/* Appends llms.txt, with a line for each route. */
void openapi_guide(struct buf *out);
