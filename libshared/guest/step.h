/* Where the scheduler puts a build's step in a guest. See services/agent/step/action.h. */
#pragma once

#define STEP_DIR "/run/spaceport/step"
#define STEP_PROGRAM STEP_DIR "/spaceport-step"
#define STEP_ACTION STEP_DIR "/action.json"
