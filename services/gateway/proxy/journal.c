#include "proxy/journal.h"

#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "metrics/metrics.h"
#include "proxy/journal_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SUFFIX ".uses"
#define FILES_MAX 256
#define FILE_BYTES_MAX (256 << 10)
#define GATHER_MS 40
#define RETRY_MS 250
#define SEND_TIMEOUT_MS 10000
#define LAST_TIMEOUT_MS 1000

METRIC_COUNTER(faults, "space_injection_journal_faults_total",
               "Uses that the journal could not take, and files of it that were set aside.",
               "kind");

static struct {
    struct rpc_channel *broker;
    struct coro *sender;
    struct waitq added;
    int dir_fd;
    char names[FILES_MAX][UUID_SIZE + sizeof(SUFFIX)]; /* oldest first */
    size_t count;
    int fd; /* of the last file while it takes records, or -1 */
    size_t records, bytes;
    struct buf record;
} journal;

static void close_last(void)
{
    if (journal.fd >= 0)
        close(journal.fd);
    journal.fd = -1;
    journal.records = journal.bytes = 0;
}

static bool open_next(void)
{
    close_last();
    if (journal.count == FILES_MAX)
        return false;
    char id[UUID_SIZE], *name = journal.names[journal.count];
    uuid_generate(id);
    text_format(name, sizeof(*journal.names), "%s" SUFFIX, id);
    journal.fd = openat(journal.dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (journal.fd < 0)
        return false;
    journal.count++;
    waitq_wake_all(&journal.added);
    return true;
}

bool journal_add(const Broker__UseReport *report)
{
    struct buf *record = &journal.record;
    buf_clear(record);
    buf_puts(record, JOURNAL_MAGIC);
    journal_file_encode(report, record);
    bool fits = journal.fd >= 0 && journal.records < JOURNAL_FILE_RECORDS &&
                journal.bytes + record->length <= FILE_BYTES_MAX;
    size_t skipped = fits ? strlen(JOURNAL_MAGIC) : 0, length = record->length - skipped;
    if ((fits || open_next()) &&
        write(journal.fd, record->data + skipped, length) == (ssize_t)length) {
        journal.records++;
        journal.bytes += length;
        return true;
    }
    /* Nothing may follow a part of a record. */
    close_last();
    metric_add(&faults, 1, "unwritten");
    return false;
}

bool journal_is_behind(void)
{
    return journal.count >= FILES_MAX / 2;
}

/* Returns ERR_INVALID if trying again would not help. */
static int send_file(const char *name, int64_t deadline, struct error *err)
{
    int fd = openat(journal.dir_fd, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return error_set(err, errno == EMFILE || errno == ENFILE ? ERR_UNAVAILABLE : ERR_INVALID,
                         "open %s: %s", name, strerror(errno));
    AUTO_FREE uint8_t *data = xmalloc(FILE_BYTES_MAX);
    ssize_t size = read(fd, data, FILE_BYTES_MAX);
    close(fd);
    AUTO(journal_file_free) struct journal_file file = {0};
    bool is_sound = size >= 0 && journal_file_parse(data, (size_t)size, &file);

    char id[UUID_SIZE];
    text_copy(id, sizeof(id), name);
    Broker__UseReportList list = BROKER__USE_REPORT_LIST__INIT;
    list.reports = file.reports;
    list.n_reports = file.count;
    list.batch_id = id;
    int result =
        file.count ? rpc_call(journal.broker, "ReportUses", &list, NULL, deadline, err) : 0;
    if (result < 0 || is_sound)
        return result;
    return error_set(err, ERR_INVALID, "%s is damaged, or of another version", name);
}

/* Returns false if it is to be tried again. */
static bool send_first(int64_t deadline)
{
    if (journal.count == 1)
        close_last();
    const char *name = journal.names[0];
    struct error err;
    int result = send_file(name, deadline, &err);
    if (result == ERR_INVALID) {
        log_error("a file of uses cannot be recorded, and is set aside", LOG_ERROR(&err));
        metric_add(&faults, 1, "set_aside");
        AUTO_FREE char *aside = xasprintf("%s.bad", name);
        renameat(journal.dir_fd, name, journal.dir_fd, aside);
    } else if (result < 0) {
        return false;
    } else {
        unlinkat(journal.dir_fd, name, 0);
    }
    memmove(journal.names, journal.names + 1, --journal.count * sizeof(*journal.names));
    return true;
}

static void send_all(UNUSED void *arg)
{
    while (!coro_is_canceled()) {
        if (journal.count == 0)
            waitq_wait(&journal.added, NO_DEADLINE);
        else if ((journal.count > 1 || coro_sleep(GATHER_MS) == 0) &&
                 !send_first(deadline_in(SEND_TIMEOUT_MS)))
            coro_sleep(RETRY_MS);
    }
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void find_files(void)
{
    DIR *dir = fdopendir(openat(journal.dir_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!dir) {
        metric_add(&faults, 1, "unlisted");
        return;
    }
    for (struct dirent *entry; journal.count < FILES_MAX && (entry = readdir(dir));)
        if (strlen(entry->d_name) >= UUID_SIZE && text_equal(entry->d_name + UUID_SIZE - 1, SUFFIX))
            text_copy(journal.names[journal.count++], sizeof(*journal.names), entry->d_name);
    closedir(dir);
    qsort(journal.names, journal.count, sizeof(*journal.names), compare_names);
}

void journal_start(struct rpc_channel *broker, int dir_fd)
{
    journal.broker = broker;
    journal.dir_fd = dir_fd;
    journal.fd = -1;
    find_files();
    journal.sender = coro_start(send_all, NULL);
}

void journal_stop(void)
{
    coro_stop(take(&journal.sender));
    close_last();
    int64_t deadline = deadline_in(LAST_TIMEOUT_MS);
    while (journal.count > 0 && send_first(deadline))
        continue;
    buf_free(&journal.record);
}
