#include "unit_metric.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#define TIMEOUT_MS 1000L
#define PAGE_MAX_BYTES MIB(1)

static size_t collect(char *data, size_t size, size_t count, void *arg)
{
    struct buf *page = arg;
    if (page->length + size * count > PAGE_MAX_BYTES)
        return 0;
    buf_append(page, data, size * count);
    return size * count;
}

double unit_metric(const struct stack *stack, enum unit_id unit, const char *name)
{
    CURL *curl = curl_easy_init();
    if (!curl)
        return 0;
    AUTO_BUF struct buf page = {0};
    const char *path = RUN_PATH(stack, "%s/metrics.sock", units[unit].name);
    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, path);
    curl_easy_setopt(curl, CURLOPT_URL, "http://localhost/metrics");
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &page);
    bool answered = curl_easy_perform(curl) == CURLE_OK;
    curl_easy_cleanup(curl);

    AUTO_FREE char *start = xasprintf("\n%s ", name);
    const char *line = answered ? strstr(buf_text(&page), start) : NULL;
    return line ? strtod(line + strlen(start), NULL) : 0;
}
