/* The file is an array of records. The first is the header; each other one is written in place, by
 * one system call, so a gateway that is killed leaves none half done.
 *
 * A name's address comes from its hash. So a name that was forgotten most likely gets its old
 * address back, and an address that a guest still remembers is unlikely to mean another name. */
#include "dns/names.h"

#include "base/mem.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#define HEADER "spaceport names 1"
#define HOST_MASK 0xffffU

struct record {
    uint16_t host; /* the address's low bits, in network order; 0 in the header */
    char name[NAME_SIZE];
};

struct entry {
    char *name;
    uint64_t used;
    uint32_t hash;
    uint16_t host;
};

struct names {
    int fd;
    struct entry *entries;
    size_t count;
    uint64_t uses;
};

/* FNV-1a. */
static uint32_t hash_of(const char *name)
{
    uint32_t hash = 2166136261U;
    for (; *name; name++)
        hash = (hash ^ (uint8_t)*name) * 16777619U;
    return hash;
}

/* Some programs take an address that ends in 0 or 255 for a network or a broadcast. */
static bool is_usable(uint16_t host)
{
    return (host & 0xff) != 0 && (host & 0xff) != 0xff;
}

static struct entry *by_host(const struct names *names, uint16_t host)
{
    for (size_t i = 0; i < names->count; i++)
        if (names->entries[i].host == host)
            return &names->entries[i];
    return NULL;
}

static struct entry *by_name(const struct names *names, const char *name)
{
    uint32_t hash = hash_of(name);
    for (size_t i = 0; i < names->count; i++)
        if (names->entries[i].hash == hash && text_equal(names->entries[i].name, name))
            return &names->entries[i];
    return NULL;
}

static int write_record(int fd, size_t position, uint16_t host, const char *name, struct error *err)
{
    struct record record = {.host = htons(host)};
    text_copy(record.name, sizeof(record.name), name);
    ssize_t wrote = pwrite(fd, &record, sizeof(record), (off_t)(position * sizeof(record)));
    if (wrote != sizeof(record))
        return error_errno(err, wrote < 0 ? errno : ENOSPC, "write the table of names");
    return 0;
}

static size_t least_used(const struct names *names)
{
    size_t oldest = 0;
    for (size_t i = 1; i < names->count; i++)
        if (names->entries[i].used < names->entries[oldest].used)
            oldest = i;
    return oldest;
}

static int add(struct names *names, const char *name, uint16_t host, struct error *err)
{
    size_t index = names->count < NAMES_MAX ? names->count : least_used(names);
    if (write_record(names->fd, index + 1, host, name, err) < 0)
        return err->code;
    if (index == names->count)
        names->entries = xreallocarray(names->entries, ++names->count, sizeof(struct entry));
    else
        free(names->entries[index].name);
    names->entries[index] = (struct entry){xstrdup(name), ++names->uses, hash_of(name), host};
    return 0;
}

int names_assign(struct names *names, const char *name, uint32_t *ret, struct error *err)
{
    struct entry *known = by_name(names, name);
    if (known) {
        known->used = ++names->uses;
        *ret = NAMES_NETWORK | known->host;
        return 0;
    }
    uint32_t hash = hash_of(name);
    uint16_t host = (uint16_t)(hash ^ hash >> 16);
    /* A guest can pick names that collide; a step from the hash's other bits keeps runs short. */
    while (!is_usable(host) || by_host(names, host))
        host += (uint16_t)(hash >> 16 | 1);
    if (add(names, name, host, err) < 0)
        return err->code;
    *ret = NAMES_NETWORK | host;
    return 0;
}

int names_restore(struct names *names, const char *name, uint32_t address, struct error *err)
{
    char canonical[NAME_SIZE];
    uint16_t host = address & HOST_MASK;
    if (name_canonicalize(name, strlen(name), canonical, err) < 0 || !text_equal(name, canonical) ||
        (address & ~HOST_MASK) != NAMES_NETWORK || !is_usable(host))
        return error_set(err, ERR_INVALID, "a malformed entry in the table of names");
    if (by_host(names, host) || by_name(names, name))
        return error_set(err, ERR_INVALID, "the table of names repeats %s, or its address", name);
    return add(names, name, host, err);
}

static bool read_record(int fd, size_t position, struct record *ret)
{
    bool whole = pread(fd, ret, sizeof(*ret), (off_t)(position * sizeof(*ret))) == sizeof(*ret);
    ret->name[NAME_SIZE - 1] = '\0';
    return whole;
}

/* Entries are written back as they are read, which closes the gaps that damaged ones leave. */
static int load(struct names *names, struct error *err)
{
    struct record record;
    if (!read_record(names->fd, 0, &record))
        return write_record(names->fd, 0, 0, HEADER, err);
    if (!text_equal(record.name, HEADER))
        return error_set(err, ERR_UNSUPPORTED, "the table of names has an unknown format");

    for (size_t i = 1; i <= NAMES_MAX && read_record(names->fd, i, &record); i++) {
        int result = names_restore(names, record.name, NAMES_NETWORK | ntohs(record.host), err);
        if (result < 0 && result != ERR_INVALID)
            return result;
    }
    if (ftruncate(names->fd, (off_t)((names->count + 1) * sizeof(record))) < 0)
        return error_errno(err, errno, "trim the table of names");
    return 0;
}

int names_open(int fd, struct names **ret, struct error *err)
{
    struct names *names = xcalloc(1, sizeof(*names));
    names->fd = fd;
    int result = load(names, err);
    if (result < 0) {
        names_close(names);
        return result;
    }
    *ret = names;
    return 0;
}

void names_close(struct names *names)
{
    if (!names)
        return;
    for (size_t i = 0; i < names->count; i++)
        free(names->entries[i].name);
    free(names->entries);
    close_fd(&names->fd);
    free(names);
}

const char *names_find(struct names *names, uint32_t address)
{
    struct entry *entry =
        (address & ~HOST_MASK) == NAMES_NETWORK ? by_host(names, address & HOST_MASK) : NULL;
    if (!entry)
        return NULL;
    entry->used = ++names->uses;
    return entry->name;
}

size_t names_count(const struct names *names)
{
    return names->count;
}

const char *names_at(const struct names *names, size_t index, uint32_t *address)
{
    *address = NAMES_NETWORK | names->entries[index].host;
    return names->entries[index].name;
}
