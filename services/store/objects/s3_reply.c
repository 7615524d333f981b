#include "objects/s3_reply.h"

#include "base/text.h"

#include <expat.h>
#include <string.h>
#include <time.h>

#define PATH_MAX_BYTES 256
#define TEXT_MAX_BYTES KIB(8)

struct reader {
    XML_Parser parser;
    struct s3_reply *reply;
    int64_t now_s;
    struct buf path, text;
    const char *problem;

    /* Of the entry that is open. */
    char *key;
    bool dated;
    int64_t modified_s;
};

static void refuse(struct reader *reader, const char *problem)
{
    reader->problem = problem;
    XML_StopParser(reader->parser, XML_FALSE);
}

static void keep_text(struct reader *reader, char **field)
{
    free(*field);
    *field = buf_take(&reader->text);
}

static void read_date(struct reader *reader)
{
    struct tm date = {0};
    reader->dated = strptime(buf_text(&reader->text), "%Y-%m-%dT%H:%M:%S", &date) != NULL;
    reader->modified_s = timegm(&date);
}

static void end_entry(struct reader *reader)
{
    AUTO_FREE char *key = take(&reader->key);
    if (key && reader->dated)
        listing_add(&reader->reply->listing, key, reader->now_s - reader->modified_s);
    else
        refuse(reader, "an entry lacks its key or its date");
    reader->dated = false;
}

static void on_start(void *arg, const char *name, UNUSED const char **attributes)
{
    struct reader *reader = arg;
    buf_printf(&reader->path, "/%s", name);
    buf_clear(&reader->text);
    if (reader->path.length > PATH_MAX_BYTES)
        refuse(reader, "it is nested too deeply");
}

static void on_end(void *arg, UNUSED const char *name)
{
    struct reader *reader = arg;
    struct s3_reply *reply = reader->reply;
    char *path = reader->path.data;
    if (text_equal(path, "/Error/Code"))
        keep_text(reader, &reply->code);
    else if (text_equal(path, "/Error/Message"))
        keep_text(reader, &reply->message);
    else if (text_equal(path, "/ListBucketResult"))
        reply->is_listing = true;
    else if (text_equal(path, "/ListBucketResult/IsTruncated"))
        reply->truncated = !text_equal(buf_text(&reader->text), "false");
    else if (text_equal(path, "/ListBucketResult/NextContinuationToken"))
        keep_text(reader, &reply->next_token);
    else if (text_equal(path, "/ListBucketResult/Contents/Key"))
        keep_text(reader, &reader->key);
    else if (text_equal(path, "/ListBucketResult/Contents/LastModified"))
        read_date(reader);
    else if (text_equal(path, "/ListBucketResult/Contents"))
        end_entry(reader);

    reader->path.length = (size_t)(strrchr(path, '/') - path);
    path[reader->path.length] = '\0';
    buf_clear(&reader->text);
}

static void on_text(void *arg, const char *text, int length)
{
    struct reader *reader = arg;
    if (reader->text.length + (size_t)length > TEXT_MAX_BYTES)
        refuse(reader, "a value is too long");
    else
        buf_append(&reader->text, text, (size_t)length);
}

static void on_doctype(void *arg, UNUSED const char *name, UNUSED const char *system_id,
                       UNUSED const char *public_id, UNUSED int has_subset)
{
    refuse(arg, "it has a document type");
}

int s3_reply_parse(const struct buf *xml, int64_t now_s, struct s3_reply *out, struct error *err)
{
    struct reader reader = {.parser = XML_ParserCreate(NULL), .reply = out, .now_s = now_s};
    if (!reader.parser)
        abort();
    XML_SetUserData(reader.parser, &reader);
    XML_SetElementHandler(reader.parser, on_start, on_end);
    XML_SetCharacterDataHandler(reader.parser, on_text);
    XML_SetStartDoctypeDeclHandler(reader.parser, on_doctype);

    int result = 0;
    if (XML_Parse(reader.parser, buf_text(xml), (int)xml->length, XML_TRUE) != XML_STATUS_OK)
        result = error_set(err, ERR_PROTOCOL, "the reply is not S3's: %s",
                           reader.problem ?: XML_ErrorString(XML_GetErrorCode(reader.parser)));
    XML_ParserFree(reader.parser);
    buf_free(&reader.path);
    buf_free(&reader.text);
    free(reader.key);
    return result;
}

void s3_reply_free(struct s3_reply *reply)
{
    free(reply->code);
    free(reply->message);
    free(reply->next_token);
    listing_free(&reply->listing);
    *reply = (struct s3_reply){0};
}
