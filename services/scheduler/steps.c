#include "steps.h"

#include "base/text.h"
#include "node.pb-c.h"
#include "scheduler.h"

#include <string.h>

/* The node bounds its own steps, and its error says more than a timeout here would. */
#define NODE_TIMEOUT_MS 900000

static int node_is_away(struct error *err)
{
    return error_set(err, ERR_UNAVAILABLE, "waiting for a node");
}

static int missing_template(const struct operation *operation, struct error *err)
{
    if (operation->template_has_releases)
        return error_reason(err, ERR_PRECONDITION, "template_release_not_found",
                            "template %s names no release, or more than one", operation->template);
    return error_reason(err, ERR_PRECONDITION, "template_has_no_release",
                        "there is no template %s; GET /v1/templates lists them",
                        operation->template);
}

static int create(struct operation *operation, struct error *err)
{
    if (!operation->node_id)
        return node_is_away(err);
    if (!operation->template_digest)
        return missing_template(operation, err);

    Common__Shape shape = COMMON__SHAPE__INIT;
    shape.template_digest = (char *)operation->template_digest;
    shape.vcpus = operation->vcpus;
    shape.memory_mib = operation->memory_mib;
    shape.disk_mib = operation->disk_mib;

    /* The end of the id is its random part. */
    AUTO_FREE char *hostname = xasprintf("sbx%s", strrchr(operation->sandbox_id, '-'));
    Node__CreateRequest request = NODE__CREATE_REQUEST__INIT;
    request.sandbox_id = (char *)operation->sandbox_id;
    request.generation = operation->generation;
    request.shape = &shape;
    request.hostname = hostname;

    AUTO_MESSAGE Node__Sandbox *made = NULL;
    int result = rpc_call(scheduler.vm_manager, "Create", &request, &made,
                          deadline_in(NODE_TIMEOUT_MS), err);
    if (result < 0)
        return result;
    text_copy(operation->runtime, sizeof(operation->runtime), made->runtime);
    return made->failure[0] ? error_set(err, ERR_INTERNAL, "%s", made->failure) : 0;
}

int step_delete_on_node(const char *sandbox_id, uint64_t generation, struct error *err)
{
    Node__DeleteRequest request = NODE__DELETE_REQUEST__INIT;
    request.sandbox_id = (char *)sandbox_id;
    request.generation = generation;
    return rpc_call(scheduler.vm_manager, "Delete", &request, NULL, deadline_in(NODE_TIMEOUT_MS),
                    err);
}

static int delete_sandbox(struct operation *operation, struct error *err)
{
    return operation->node_id
               ? step_delete_on_node(operation->sandbox_id, operation->generation, err)
               : 0;
}

int step_run(struct operation *operation, struct error *err)
{
    static const struct {
        const char *verb;
        int (*run)(struct operation *operation, struct error *err);
    } steps[] = {{"create", create}, {"delete", delete_sandbox}};

    for (size_t i = 0; i < ARRAY_LEN(steps); i++)
        if (text_equal(steps[i].verb, operation->verb))
            return steps[i].run(operation, err);
    return error_set(err, ERR_UNSUPPORTED, "this release cannot %s a sandbox", operation->verb);
}
