#include "base/text.h"
#include "cluster/ca.h"
#include "rpc/rpc.h"
#include "rpc/tls.h"
#include "store.pb-c.h"

#include <netinet/in.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define ENROLLED_UNIX_MS 1234

static struct error err;
static int64_t revoked_unix_ms;

static int64_t revocation_of(const char *node)
{
    return text_equal(node, "a") ? revoked_unix_ms : INT64_MAX;
}

static void become_store_of_a(void)
{
    AUTO_KEYSET struct keyset ca = {0};
    AUTO_KEYSET struct keyset own = {0};
    AUTO(x509_key_free) EVP_PKEY *key = ca_new_key();
    struct peer self = {.role = ROLE_STORE, .node = "a", .enrolled_unix_ms = ENROLLED_UNIX_MS};
    assert_int_equal(ca_generate(&ca, &err), 0);
    assert_int_equal(ca_issue(&ca, &self, key, 3600, &own.chain_pem, &err), 0);
    pem_write_key(&own.key_pem, key);
    buf_puts(&own.roots_pem, ca.roots_pem.data);
    assert_int_equal(keyset_parse(&own, &err), 0);
    assert_int_equal(rpc_tls_use(&own, ROLE_STORE, &err), 0);
}

static char *free_address(void)
{
    struct sockaddr_in bound = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof(bound);
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&bound, size), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&bound, &size), 0);
    return xasprintf("127.0.0.1:%u", ntohs(bound.sin_port));
}

/* The server has no methods, so ERR_UNSUPPORTED shows that the call has reached it. */
static int call_own_server(UNUSED void *arg)
{
    static const struct rpc_method none[] = {{0}};
    rpc_init();
    become_store_of_a();
    rpc_distrust_nodes_with(revocation_of);
    AUTO_FREE char *address = free_address();
    struct rpc_server *server = NULL;
    assert_int_equal(rpc_server_start(address, &store__store__descriptor, none, &server, &err), 0);
    struct rpc_channel *channel = rpc_channel_open_node(address, &store__store__descriptor, "a");

    const int64_t revocations[] = {0, ENROLLED_UNIX_MS - 1, ENROLLED_UNIX_MS};
    for (size_t i = 0; i < ARRAY_LEN(revocations); i++) {
        revoked_unix_ms = revocations[i];
        assert_int_equal(rpc_call(channel, "Describe", NULL, NULL, NO_DEADLINE, &err),
                         revoked_unix_ms < ENROLLED_UNIX_MS ? ERR_UNSUPPORTED : ERR_UNAVAILABLE);
    }
    rpc_channel_close(channel);
    rpc_server_stop(server);
    rpc_shutdown();
    return 0;
}

static void an_open_channel_stops_calling_a_server_that_is_revoked(UNUSED void **state)
{
    assert_int_equal(loop_run(call_own_server, NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_open_channel_stops_calling_a_server_that_is_revoked)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
