/* The handlers for builds. */
#pragma once

#include "native/handlers.h"

handler create_build, list_builds, get_build, get_build_logs, cancel_build, delete_build_cache;
