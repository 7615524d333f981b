/* What the gateway, vm-manager and the agent must agree on. Every guest has the same addresses,
 * MACs and tap names, so that a snapshot restores in any slot. Snapshots remember these values:
 * they can never change. */
#pragma once

#define GUEST_PROTOCOL_VERSION 1
#define GUEST_FRAME_MAX_BYTES (1024 * 1024)
#define GUEST_OUTPUT_MAX_BYTES (64 * 1024)

#define SLOT_COUNT_MAX 16384
#define LINK_PREFIX_LENGTH 30

/* The workload's network: eth0 in the guest. */
#define LINK_DATA_TAP "tap-data"
#define LINK_DATA_HOST_IP "10.11.0.1"
#define LINK_DATA_GUEST_IP "10.11.0.2"
#define LINK_DATA_HOST_MAC "06:00:0a:0b:00:01"
#define LINK_DATA_GUEST_MAC "06:00:0a:0b:00:02"

/* The control link. Only the host opens connections on it. */
#define LINK_CONTROL_TAP "tap-control"
#define LINK_CONTROL_HOST_IP "10.12.0.1"
#define LINK_CONTROL_GUEST_IP "10.12.0.2"
#define LINK_CONTROL_HOST_MAC "06:00:0a:0c:00:01"
#define LINK_CONTROL_GUEST_MAC "06:00:0a:0c:00:02"
#define LINK_CONTROL_PORT 7000
