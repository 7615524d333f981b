#include "claims.h"

#include "base/text.h"

static bool same_id(const char *a, const char *b)
{
    return a && b && text_equal(a, b);
}

static bool has_snapshot(const struct claim *claim, const char *id)
{
    return same_id(claim->snapshot_id, id) || same_id(claim->copy_id, id);
}

static bool is_contested(const struct claims *claims, const struct claim *claim)
{
    const struct claim *other;
    LIST_FOREACH(other, &claims->held, link) {
        if (same_id(other->vm_id, claim->vm_id) || has_snapshot(other, claim->snapshot_id) ||
            has_snapshot(other, claim->copy_id))
            return true;
    }
    return false;
}

int claims_acquire(struct claims *claims, struct claim *claim, struct error *err)
{
    while (is_contested(claims, claim)) {
        int result = waitq_wait(&claims->released, NO_DEADLINE);
        if (result < 0)
            return wait_error(err, result, "wait for an earlier call");
    }
    LIST_INSERT_HEAD(&claims->held, claim, link);
    return 0;
}

void claims_release(struct claims *claims, struct claim *claim)
{
    LIST_REMOVE(claim, link);
    waitq_wake_all(&claims->released);
}
