/* Real handshakes, over memory, by a clock that the tests move. */
#include "proxy/tickets.h"

#include "base/mem.h"
#include "crypto/x509.h"

#include <openssl/ssl.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define MINUTE_MS 60000

static int64_t passed_ms;
static SSL_CTX *clients, *servers;
static struct tickets tickets;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
int64_t __wrap_clock_ms(void);
int64_t __wrap_deadline_in(int64_t timeout_ms);

int64_t __wrap_clock_ms(void)
{
    return passed_ms;
}

int64_t __wrap_deadline_in(int64_t timeout_ms)
{
    return passed_ms + timeout_ms;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* Gives the server a new certificate, which the client trusts. */
static void certify(long life_s)
{
    AUTO(x509_key_free) EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    AUTO(x509_name_free) X509_NAME *subject = x509_name_new("a.test");
    AUTO(x509_free) X509 *certificate = NULL;
    struct draft draft = {.subject = subject, .key = key, .backdate_s = DAY_S, .life_s = life_s};
    struct error err;
    assert_int_equal(x509_issue(&(struct issuer){.key = key}, &draft, &certificate, &err), 0);
    assert_true(SSL_CTX_use_cert_and_key(servers, certificate, key, NULL, 1));
    SSL_CTX_set_cert_store(clients, X509_STORE_new());
    assert_true(X509_STORE_add_cert(SSL_CTX_get_cert_store(clients), certificate));
}

static int set_up(UNUSED void **state)
{
    clients = SSL_CTX_new(TLS_client_method());
    servers = SSL_CTX_new(TLS_server_method());
    SSL_CTX_set_verify(clients, SSL_VERIFY_PEER, NULL);
    tickets_enable(clients);
    certify(DAY_S);
    return 0;
}

static int tear_down(UNUSED void **state)
{
    tickets_clear(&tickets);
    SSL_CTX_free(clients);
    SSL_CTX_free(servers);
    return 0;
}

/* Returns the client, which has yet to read its tickets. */
static SSL *shake(const char *destination, bool is_answered)
{
    SSL *client = SSL_new(clients), *server = SSL_new(servers);
    BIO *up = BIO_new(BIO_s_mem()), *down = BIO_new(BIO_s_mem());
    assert_true(BIO_up_ref(up) && BIO_up_ref(down));
    SSL_set_bio(client, down, up);
    SSL_set_bio(server, up, down);
    tickets_offer(&tickets, client, destination);
    SSL_connect(client);
    for (int flight = 0; is_answered && flight < 2; flight++) {
        SSL_accept(server);
        SSL_connect(client);
    }
    assert_int_equal(SSL_is_init_finished(client), is_answered);
    tickets_settle(client);
    SSL_free(server);
    return client;
}

/* With no close_notify. Returns whether it was resumed. */
static bool finish(SSL *client)
{
    assert_true(SSL_read(client, &(char){0}, 1) < 0);
    bool was_resumed = SSL_session_reused(client);
    SSL_free(client);
    return was_resumed;
}

static bool resumes(const char *destination)
{
    return finish(shake(destination, true));
}

static void a_ticket_serves_its_own_destination_again_and_again(UNUSED void **state)
{
    assert_false(resumes("a"));
    assert_true(resumes("a"));
    assert_true(resumes("a"));
    assert_false(resumes("b"));
}

static void resuming_does_not_put_the_next_verification_off(UNUSED void **state)
{
    SSL *slow = shake("a", true);
    passed_ms += 2 * MINUTE_MS;
    assert_false(finish(slow));
    passed_ms += 2 * MINUTE_MS;
    assert_true(resumes("a"));
    passed_ms += MINUTE_MS;
    assert_false(resumes("a"));
}

static void a_ticket_ends_with_its_certificate(UNUSED void **state)
{
    certify(4 * 60);
    assert_false(resumes("a"));
    assert_true(resumes("a"));
    passed_ms += 4 * MINUTE_MS;
    assert_false(resumes("a"));
}

static void clearing_also_refuses_the_tickets_of_open_connections(UNUSED void **state)
{
    assert_false(resumes("a"));
    SSL *open = shake("b", true);
    tickets_clear(&tickets);
    finish(open);
    assert_false(resumes("a"));
    assert_false(resumes("b"));
}

static void a_failed_handshake_drops_the_ticket(UNUSED void **state)
{
    assert_false(resumes("a"));
    SSL_free(shake("a", false));
    assert_false(resumes("a"));
}

static void tls_1_2_is_never_resumed(UNUSED void **state)
{
    SSL_CTX_set_max_proto_version(servers, TLS1_2_VERSION);
    assert_false(resumes("a"));
    assert_false(resumes("a"));
}

static void the_oldest_ticket_makes_room(UNUSED void **state)
{
    for (int i = 0; i <= TICKETS_MAX; i++, passed_ms++)
        assert_false(resumes((char[]){(char)('a' + i), '\0'}));
    assert_true(resumes("b"));
    assert_false(resumes("a"));
}

static void a_long_chain_is_not_kept(UNUSED void **state)
{
    for (int i = 0; i < 60; i++)
        assert_true(SSL_CTX_add1_chain_cert(servers, SSL_CTX_get0_certificate(servers)));
    assert_false(resumes("a"));
    assert_false(resumes("a"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_ticket_serves_its_own_destination_again_and_again),
        TEST(resuming_does_not_put_the_next_verification_off),
        TEST(a_ticket_ends_with_its_certificate),
        TEST(clearing_also_refuses_the_tickets_of_open_connections),
        TEST(a_failed_handshake_drops_the_ticket),
        TEST(tls_1_2_is_never_resumed),
        TEST(the_oldest_ticket_makes_room),
        TEST(a_long_chain_is_not_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
