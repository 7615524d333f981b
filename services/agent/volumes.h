/* Volumes, which the host puts in the guest's empty drives. */
#pragma once

#include "guest_volumes.pb-c.h"

#include "base/error.h"

/* Carries out the call, and leaves the reply to the caller. Yields. */
int volumes_answer(const Guest__VolumeCall *call, struct error *err);
