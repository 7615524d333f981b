#include "base/clock.h"
#include "base/text.h"
#include "cluster/ca.h"
#include "cluster/token.h"
#include "rpc/access.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static struct error err;

static struct peer peer_of(enum peer_role role, const char *node)
{
    struct peer peer = {.role = role, .enrolled_unix_ms = 1234};
    text_copy(peer.node, sizeof(peer.node), node);
    return peer;
}

static void near_misses_are_no_identities(UNUSED void **state)
{
    const char *const names[] = {
        "",
        "api",
        "api.spaceport.internal.",
        "api.spaceport.internal.example.test",
        "API.spaceport.internal",
        "anonymous.spaceport.internal",
        "unchecked.spaceport.internal",
        "*.spaceport.internal",
        "gateway.spaceport.internal",
        "gateway.node.spaceport.internal",
        "gateway..node.spaceport.internal",
        "gateway.*.node.spaceport.internal",
        "gateway.a..b.node.spaceport.internal",
        "gateway.-a.node.spaceport.internal",
        "gateway.anode.spaceport.internal",
        "broker.a.node.spaceport.internal",
    };
    struct peer peer;
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        assert_false(peer_parse(names[i], &peer));
}

static void a_name_gives_back_exactly_the_peer_that_it_was_made_from(UNUSED void **state)
{
    const char *const pieces[] = {"a",    "7", "-", ".", "node", ".node", ".spaceport.internal",
                                  "store"};
    unsigned seed = 24, valid = 0;
    for (int round = 0; round < 20000; round++) {
        AUTO_BUF struct buf node = {0};
        for (int count = 1 + rand_r(&seed) % 9; count > 0; count--)
            buf_puts(&node, pieces[rand_r(&seed) % ARRAY_LEN(pieces)]);
        if (peer_check_node_name(node.data, &err) < 0)
            continue;
        struct peer made = peer_of(node_roles[round % NODE_ROLE_COUNT], node.data), parsed;
        char name[PEER_NAME_SIZE];
        peer_format(&made, name);
        assert_true(peer_parse(name, &parsed));
        assert_true(peer_is_same(&made, &parsed));
        valid++;
    }
    assert_true(valid > 1000);
}

static void the_table_refuses_the_unlisted_the_anonymous_and_other_nodes(UNUSED void **state)
{
    struct peer store = peer_of(ROLE_STORE, "a"), unchecked = peer_of(ROLE_UNCHECKED, "");
    const struct {
        struct peer caller;
        const char *method, *reason;
    } cases[] = {
        {peer_of(ROLE_VM_MANAGER, "a"), "CreateVm", NULL},
        {unchecked, "CreateVm", NULL},
        {unchecked, "Unheard", "method_not_listed"},
        {peer_of(ROLE_VM_MANAGER, "b"), "CreateVm", "other_node"},
        {peer_of(ROLE_GATEWAY, "a"), "CreateVm", "role_not_allowed"},
        {peer_of(ROLE_ANONYMOUS, ""), "Describe", "no_certificate"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        int result = access_check("store.Store", cases[i].method, &cases[i].caller, &store, &err);
        assert_string_equal(result < 0 ? err.reason : "allowed", cases[i].reason ?: "allowed");
    }
}

static void a_certificate_names_its_holder_under_its_own_ca_and_while_it_lasts(UNUSED void **state)
{
    AUTO_KEYSET struct keyset ca = {0}, other = {0};
    assert_int_equal(ca_generate(&ca, &err), 0);
    assert_int_equal(ca_generate(&other, &err), 0);
    AUTO(x509_key_free) EVP_PKEY *key = ca_new_key();
    struct peer holder = peer_of(ROLE_GATEWAY, "ip-10-0-0-1.a-name-too-long-for-a-subject.test");
    AUTO_BUF struct buf pem = {0};
    AUTO_CERTIFICATES STACK_OF(X509) *chain = NULL;
    assert_int_equal(ca_issue(&ca, &holder, key, 1000, &pem, &err), 0);
    assert_int_equal(pem_read_certificates(pem.data, &chain, &err), 0);

    struct peer named;
    assert_int_equal(keyset_identify(chain, ca.roots, &named, &err), 0);
    assert_true(peer_is_same(&holder, &named));
    assert_int_equal(named.enrolled_unix_ms, 1234);
    assert_in_range(named.expires_unix_ms - clock_unix_ms(), 800000, 1000000);
    assert_int_equal(keyset_identify(chain, other.roots, &named, &err), ERR_UNAUTHORIZED);
    assert_int_equal(keyset_identify(ca.chain, ca.roots, &named, &err), ERR_UNAUTHORIZED);

    X509 *certificate = sk_X509_value(chain, 0);
    assert_false(ca_is_due(&ca, certificate));
    assert_true(ca_is_due(&other, certificate));
    assert_int_equal(ca_issue(&ca, &holder, key, -5, &pem, &err), ERR_PRECONDITION);
    assert_non_null(strstr(err.message, "expired"));
}

static void no_change_to_a_token_changes_what_it_grants(UNUSED void **state)
{
    AUTO_KEYSET struct keyset ca = {0}, other = {0};
    assert_int_equal(ca_generate(&ca, &err), 0);
    assert_int_equal(ca_generate(&other, &err), 0);
    AUTO_BUF struct buf token = {0}, roots = {0};
    assert_int_equal(join_token_make(&ca, 60000, false, "a", &token, &err), 0);
    AUTO_MESSAGE Certificates__Claims *claims = NULL;
    assert_int_equal(join_token_read(token.data, &other, &claims, &err), ERR_UNAUTHORIZED);
    assert_int_equal(join_token_read(token.data, &ca, &claims, &err), 0);
    assert_string_equal(claims->node, "a");
    assert_false(claims->reusable);
    assert_int_equal(join_token_roots(claims, &roots, &err), 0);
    assert_string_equal(roots.data, ca.roots_pem.data);

    /* The last digit has spare bits. */
    for (size_t i = 0; i + 1 < token.length; i++) {
        char kept = token.data[i];
        AUTO_MESSAGE Certificates__Claims *changed = NULL;
        token.data[i] = kept == 'A' ? 'B' : 'A';
        assert_int_equal(join_token_read(token.data, &ca, &changed, &err), ERR_UNAUTHORIZED);
        token.data[i] = kept;
    }
}

static void a_nodes_name_has_128_characters(UNUSED void **state)
{
    char name[4096] = "";
    struct error problem;
    for (size_t length = 1; length < sizeof(name); length++) {
        name[length - 1] = length % 50 ? 'a' : '.';
        if (length % 50)
            assert_int_equal(peer_check_node_name(name, &problem), length <= 128 ? 0 : ERR_INVALID);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(near_misses_are_no_identities),
        cmocka_unit_test(a_name_gives_back_exactly_the_peer_that_it_was_made_from),
        cmocka_unit_test(the_table_refuses_the_unlisted_the_anonymous_and_other_nodes),
        cmocka_unit_test(a_certificate_names_its_holder_under_its_own_ca_and_while_it_lasts),
        cmocka_unit_test(no_change_to_a_token_changes_what_it_grants),
        cmocka_unit_test(a_nodes_name_has_128_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
