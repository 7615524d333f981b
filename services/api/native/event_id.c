#include "native/event_id.h"

#define EPOCH_SHIFT 36
#define LAP_SHIFT 44
#define FIRST_LAP (UINT64_C(1) << (52 - LAP_SHIFT))
#define POSITION_MASK ((UINT64_C(1) << EPOCH_SHIFT) - 1)

bool event_ids_start(struct event_ids *ids, int64_t last_event_id, uint8_t epoch,
                     uint64_t *after_seq)
{
    uint64_t last = (uint64_t)last_event_id;
    uint64_t lap = last >> LAP_SHIFT;
    *ids = (struct event_ids){last, lap < FIRST_LAP ? FIRST_LAP : lap, epoch};
    bool is_ours =
        lap >= FIRST_LAP && (uint8_t)(last >> EPOCH_SHIFT) == epoch && (last & POSITION_MASK) != 0;
    *after_seq = is_ours ? (last & POSITION_MASK) >> 1 : 0;
    return is_ours || last == 0;
}

static int64_t next_id(struct event_ids *ids, uint64_t position)
{
    uint64_t within_lap = (uint64_t)ids->epoch << EPOCH_SHIFT | position;
    if ((ids->lap << LAP_SHIFT | within_lap) <= ids->last)
        ids->lap++;
    uint64_t id = ids->lap << LAP_SHIFT | within_lap;
    if (id > INT64_MAX)
        return SSE_NO_ID;
    ids->last = id;
    return (int64_t)id;
}

int64_t event_ids_output(struct event_ids *ids, uint64_t seq)
{
    return next_id(ids, seq << 1);
}

int64_t event_ids_resync(struct event_ids *ids, uint64_t next_seq)
{
    return next_id(ids, (next_seq - 1) << 1 | 1);
}
