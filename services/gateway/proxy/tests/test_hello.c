#include "proxy/hello.h"
#include "proxy/sniff.h"

#include "base/buf.h"

#include <openssl/ssl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define RECORD_HEADER_BYTES 5

static int add_extension(UNUSED SSL *tls, UNUSED unsigned type, const unsigned char **ret,
                         size_t *ret_length, UNUSED int *alert, UNUSED void *arg)
{
    static const unsigned char body[2000];
    *ret = body;
    *ret_length = sizeof(body);
    return 1;
}

/* What OpenSSL's client sends, with one more extension unless that is 0. */
static void make_hello(const char *name, unsigned extension, struct buf *out)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (extension)
        SSL_CTX_add_client_custom_ext(context, extension, add_extension, NULL, NULL, NULL, NULL);
    SSL *tls = SSL_new(context);
    BIO *sent = BIO_new(BIO_s_mem());
    SSL_set_bio(tls, BIO_new(BIO_s_mem()), sent);
    SSL_set_tlsext_host_name(tls, name);
    SSL_set_alpn_protos(tls, (const unsigned char *)"\2h2\10http/1.1", 12);
    SSL_connect(tls);
    char *data;
    long length = BIO_get_mem_data(sent, &data);
    buf_append(out, data, (size_t)length);
    SSL_free(tls);
    SSL_CTX_free(context);
}

static int parse(const struct buf *bytes, struct hello *hello, struct error *err)
{
    return hello_parse(bytes->data, bytes->length, hello, err);
}

static void a_real_hello_gives_its_canonical_name_and_protocols(UNUSED void **state)
{
    AUTO_BUF struct buf named = {0}, nameless = {0}, numeric = {0};
    struct hello hello;
    struct error err;
    make_hello("A.Example.test.", 0, &named);
    assert_int_equal(parse(&named, &hello, &err), 1);
    assert_string_equal(hello.name, "a.example.test");
    assert_true(hello_offers(&hello, "h2") && hello_offers(&hello, "http/1.1"));
    assert_false(hello_offers(&hello, "h") || hello.has_ech);

    make_hello(NULL, 0, &nameless);
    assert_int_equal(parse(&nameless, &hello, &err), 1);
    assert_string_equal(hello.name, "");

    make_hello("0x7f.1", 0, &numeric);
    assert_int_equal(parse(&numeric, &hello, &err), ERR_INVALID);
    assert_string_equal(err.reason, "bad_name");
}

static void any_split_into_records_gives_the_same_hello_and_no_sooner(UNUSED void **state)
{
    AUTO_BUF struct buf whole = {0};
    make_hello("a.example.test", 0xff42, &whole);
    unsigned short seed[3] = {1};
    for (long longest = 1; longest < 3000; longest += 1 + longest / 4) {
        AUTO_BUF struct buf split = {0};
        for (size_t at = RECORD_HEADER_BYTES, size; at < whole.length; at += size) {
            size = 1 + (size_t)(nrand48(seed) % longest);
            size = MIN(size, whole.length - at);
            buf_append(&split, (uint8_t[]){22, 3, 1, (uint8_t)(size >> 8), (uint8_t)size}, 5);
            buf_append(&split, whole.data + at, size);
        }
        struct hello hello;
        struct error err;
        assert_int_equal(hello_parse(split.data, split.length - 1, &hello, &err), 0);
        assert_int_equal(parse(&split, &hello, &err), 1);
        assert_string_equal(hello.name, "a.example.test");
    }
}

static void an_encrypted_hello_is_noticed(UNUSED void **state)
{
    const unsigned extensions[] = {0xffce, 0xfe0c};
    for (size_t i = 0; i < ARRAY_LEN(extensions); i++) {
        AUTO_BUF struct buf bytes = {0};
        make_hello("a.example.test", extensions[i], &bytes);
        struct hello hello;
        assert_int_equal(parse(&bytes, &hello, &(struct error){0}), 1);
        assert_true(hello.has_ech);
    }
}

static void an_endless_or_interrupted_hello_is_refused(UNUSED void **state)
{
    AUTO_BUF struct buf bytes = {0};
    struct hello hello;
    struct error err;
    buf_append(&bytes, "\26\3\1\0\4\1\377\377\377", 9);
    size_t start = bytes.length;
    while (bytes.length < HELLO_BYTES_MAX)
        buf_append(&bytes, "\26\3\1\0\1x", 6);
    assert_int_equal(hello_parse(bytes.data, HELLO_BYTES_MAX - 1, &hello, &err), 0);
    assert_int_equal(parse(&bytes, &hello, &err), ERR_INVALID);
    bytes.data[start] = 21;
    assert_int_equal(hello_parse(bytes.data, 100, &hello, &err), ERR_INVALID);
}

#define assert_speech(text, speech) assert_int_equal(sniff(text, sizeof(text) - 1), speech)

static void whatever_a_lenient_server_would_take_is_recognized(UNUSED void **state)
{
    assert_speech("GET / HTTP/1.1\r\n", SPEECH_HTTP1);
    assert_speech("\r\n \tget\t/\1\377 http/1.1\n", SPEECH_HTTP1);
    assert_speech("GET / HTTP/1.1\rHost: b.test\r\r", SPEECH_HTTP1);
    assert_speech("PRI * HTTP/2.0\r\n", SPEECH_HTTP2);
    assert_speech("\26\3", SPEECH_TLS);
    assert_speech("\25\3", SPEECH_TLS);
    assert_speech("\26\0\0\1\0\1\0", SPEECH_TLS);
    assert_speech("\200\56\1\3", SPEECH_TLS);

    assert_speech("GET / HTT", SPEECH_UNSURE);
    assert_speech("SSH-2.0-OpenSSH_9.2 Debian\r\n", SPEECH_OTHER);
    assert_speech("GET key\r\n", SPEECH_OTHER);
    assert_speech("0032git-upload-pack /x\0", SPEECH_OTHER);
    assert_speech("\0\0\0\10", SPEECH_OTHER);

    AUTO_BUF struct buf line = {0};
    buf_printf(&line, "GET /%0*d", (int)SNIFF_BYTES_MAX, 0);
    assert_int_equal(sniff(line.data, line.length), SPEECH_HTTP1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_real_hello_gives_its_canonical_name_and_protocols),
        cmocka_unit_test(any_split_into_records_gives_the_same_hello_and_no_sooner),
        cmocka_unit_test(an_encrypted_hello_is_noticed),
        cmocka_unit_test(an_endless_or_interrupted_hello_is_refused),
        cmocka_unit_test(whatever_a_lenient_server_would_take_is_recognized),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
