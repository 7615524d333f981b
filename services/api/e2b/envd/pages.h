/* CORS for signed URLs. One is all that its holder needs, from a page of any origin. */
#pragma once

#include "e2b/call.h"

/* Lets any page read the response, if the URL is signed. */
void envd_open_to_pages(struct e2b_call *call);
