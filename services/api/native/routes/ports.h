/* The handlers for ports and preview links. */
#pragma once

#include "native/handlers.h"

/* ports.c */
handler list_ports, open_port, close_port, create_port_session, create_protocol_session,
    proxy_session;

/* previews.c */
handler create_preview, list_previews, get_preview, revoke_preview;
