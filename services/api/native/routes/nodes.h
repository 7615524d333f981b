/* The handlers that change nodes. */
#pragma once

#include "native/handlers.h"

handler cordon_node, drain_node, undrain_node, terminate_node;
