/* What headers and queries say about a file. Nothing here yields. */
#pragma once

#include "base/error.h"
#include "guest.pb-c.h"

/* A Range header of one range of bytes. False for any other, which a server may ignore. */
bool file_parse_range(const char *text, Guest__FileRead *ret);
/* A request's Content-Range: "bytes <first>-<last>/<size, or an asterisk>". */
bool file_parse_content_range(const char *text, uint64_t *ret_offset, uint64_t *ret_length);
/* Permissions, in octal. */
bool file_parse_mode(const char *text, uint32_t *ret);
/* Seconds since 1970, which may be negative and have up to nine decimals. */
bool file_parse_time(const char *text, Guest__FileTime *ret);

#define FILE_TIME_SIZE 32

/* The reverse. */
void file_format_time(const Guest__FileTime *time, char out[FILE_TIME_SIZE]);
/* Milliseconds since 1970, within the years that dates can show. */
int64_t file_time_ms(const Guest__FileTime *time);
